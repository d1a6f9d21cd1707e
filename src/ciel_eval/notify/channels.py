"""An alert's text, and its delivery to Slack and by mail."""

import html
import os
import re
import smtplib
import ssl
from collections.abc import Collection, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from email.message import EmailMessage
from email.policy import SMTP
from email.utils import formataddr, formatdate, getaddresses, make_msgid
from typing import Protocol

from ciel_eval.core.errors import CielEvalError, UsageError, did_you_mean
from ciel_eval.core.history import Entry
from ciel_eval.core.provider import Runtime
from ciel_eval.core.secrets import Secrets
from ciel_eval.core.text import count, one_line
from ciel_eval.http import Http, Response, Retry, retry_after
from ciel_eval.http.host import tls_context
from ciel_eval.notify.problems import Condition

TIMEOUT = 15.0  # seconds, for each step of a delivery
_LINK = re.compile(r"https?://[^\s<>|]+")
_ROOM = 3000  # characters for the lines: Slack may split a message near 4,000
_ERROR_CODE = re.compile(r"[a-z_]{1,40}")  # such as no_service; any other reply may quote the URL
# Slack needs <!channel>, but chat servers that copy its webhook ping on a bare @name.
_MENTION = re.compile(r"(?<![^\W_])@(?=\w)")
_PORTS = {"starttls": 587, "tls": 465, "none": 25}
_ADDRESS = re.compile(r"[\w.!#$%&'*+/=?^`{|}~-]+@[\w.-]+", re.ASCII)


@dataclass(frozen=True, slots=True)
class Alert:
    """Plain text, masked, and with no line break inside a part."""

    title: str
    lines: tuple[str, ...]
    details: str
    link: str | None


class Undelivered(CielEvalError):
    """The message says why, and holds no secret."""


class Channel(Protocol):
    name: str  # stored in the history

    def send(self, alert: Alert) -> list[str]:
        """Deliver the alert, and return warnings. Raise CielEvalError if nobody got it."""


def compose(entry: Entry, conditions: Sequence[Condition], told: Collection[str], secrets: Secrets) -> Alert | None:
    """Write the alert for a channel that knows of the problems in `told`, or return None if nothing changed."""
    wrong = [condition for condition in conditions if condition.wrong]
    new = [condition for condition in wrong if any(key not in told for key in condition.keys)]
    over = [condition for condition in conditions if condition.wrong is False and condition.key in told]
    if not new and not over:
        return None
    title = ", ".join(dict.fromkeys(condition.title for condition in new))
    lines = [
        *(condition.text for condition in new),
        *(f"Recovered: {condition.text}" for condition in over),
        *(f"As before: {condition.text}" for condition in wrong if condition not in new),
    ]
    title = f"ciel-eval {entry.series}: {title or ('partly recovered' if wrong else 'recovered')}"
    link = secrets.mask(entry.origin.url or "")
    return Alert(
        one_line(secrets.mask(title), 150),
        tuple(one_line(secrets.mask(line), 600) for line in lines),
        one_line(secrets.mask(_details(entry)), 400),
        link if _LINK.fullmatch(link) else None,
    )


def _details(entry: Entry) -> str:
    origin = entry.origin
    parts = (
        f"Run {entry.run_id}",
        f"{entry.date} UTC",
        "pull request" if origin.pull_request else None,
        origin.branch and f"branch {origin.branch}",
        origin.commit and f"commit {origin.commit[:7]}",
        entry.version_label and f"version {entry.version_label}",
        entry.model,
        count(entry.cases or 0, "case"),
    )
    return ", ".join(filter(None, parts))


class Slack:
    """An incoming webhook, whose URL is the secret."""

    name = "slack"

    def __init__(self, runtime: Runtime) -> None:
        self._url = runtime.env["SLACK_WEBHOOK_URL"].strip()
        runtime.secrets.add(self._url)
        if not re.fullmatch(r"https?://[^\s/:]\S*", self._url):
            raise UsageError("SLACK_WEBHOOK_URL must be the webhook's whole address, starting with https://")
        self._runtime = replace(runtime, timeout=TIMEOUT, retries=2)

    def send(self, alert: Alert) -> list[str]:
        message = {"text": _slack_text(alert), "unfurl_links": False, "unfurl_media": False}
        with closing(Http(self._runtime)) as http:
            response = http.request("POST", self._url, json=message, triage=_slack_retry)
        if not 200 <= response.status < 300:
            said = response.text.strip()
            code = f" ({said})" if _ERROR_CODE.fullmatch(said) and said not in self._url else ""
            raise Undelivered(f"the webhook answered HTTP {response.status}{code}")
        return []


def _slack_retry(response: Response) -> Retry | None:
    wait = retry_after(response)
    worth_retrying = (response.status == 429 or response.status >= 500) and (wait or 0) <= TIMEOUT
    return Retry(wait) if worth_retrying else None


def _slack_text(alert: Alert) -> str:
    lines, room = [f"*{_slack_escape(alert.title)}*"], _ROOM
    for index, line in enumerate(map(_slack_escape, alert.lines)):
        room -= len(line)
        if room < 0:
            lines.append(f"• and {len(alert.lines) - index} more")
            break
        lines.append(f"• {line}")
    lines.append(_slack_escape(alert.details))
    if alert.link:
        lines.append(f"<{html.escape(alert.link, quote=False)}|Open the run>")
    return "\n".join(lines)


def _slack_escape(text: str) -> str:
    return _MENTION.sub("@\u200b", html.escape(text, quote=False))


class Mail:
    """SMTP, over TLS with a verified certificate unless the user says otherwise."""

    name = "email"

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._host = self._setting("SMTP_HOST")
        if not self._host or "/" in self._host or self._host.count(":") == 1:
            raise UsageError("SMTP_HOST must be the mail server's name alone; its port goes in SMTP_PORT")
        port = self._setting("SMTP_PORT")
        if port and not (port.isdecimal() and 0 < int(port) < 65536):
            raise UsageError("SMTP_PORT must be a port's number, such as 587")
        self._security = self._setting("SMTP_SECURITY").lower() or ("tls" if port == "465" else "starttls")
        if self._security not in _PORTS:
            raise UsageError(f"SMTP_SECURITY is not known; {did_you_mean(self._security, _PORTS)}")
        self._port = int(port or _PORTS[self._security])
        self._user = self._setting("SMTP_USERNAME") or self._setting("SMTP_USER")
        self._password = self._setting("SMTP_PASSWORD") or self._setting("SMTP_PASS")
        runtime.secrets.add(self._password)
        self._check_login()
        self._to = _addresses("SMTP_TO", self._setting("SMTP_TO"))
        own = self._user if _ADDRESS.fullmatch(self._user) else self._to[0][1]
        self._from = _addresses("SMTP_FROM", self._setting("SMTP_FROM") or own)[0]

    def send(self, alert: Alert) -> list[str]:
        server = f"{self._host}:{self._port}"
        try:
            refused = self._deliver(self._message(alert))
        except ssl.SSLCertVerificationError as error:
            cure = "name your CA bundle in SSL_CERT_FILE"
            raise Undelivered(f"the certificate of {server} is not trusted ({error.verify_message}); {cure}") from None
        except smtplib.SMTPAuthenticationError as error:  # its text may quote the login, encoded
            cure = "check SMTP_USERNAME and SMTP_PASSWORD"
            raise Undelivered(f"{server} refused the login ({error.smtp_code}); {cure}") from None
        except smtplib.SMTPRecipientsRefused:
            raise Undelivered(f"{server} refused every address in SMTP_TO") from None
        except smtplib.SMTPResponseException as error:
            said = os.fsdecode(error.smtp_error)
            raise Undelivered(f"{server} answered {error.smtp_code} {said}") from None
        except (OSError, UnicodeError) as error:
            raise Undelivered(f"{server}: {error}") from None
        return [f"{server} refused the alert for {', '.join(refused)}; the others got it"] if refused else []

    def _setting(self, name: str) -> str:
        return self._runtime.env.get(name, "").strip()

    def _check_login(self) -> None:
        if bool(self._user) != bool(self._password):
            raise UsageError("SMTP_USERNAME and SMTP_PASSWORD go together; set both or neither")
        if self._user and self._security == "none":
            raise UsageError("SMTP_SECURITY=none would send the password in the clear; use starttls or tls")
        if not (self._user + self._password).isascii():
            raise UsageError("SMTP_USERNAME and SMTP_PASSWORD must be ASCII")

    def _message(self, alert: Alert) -> EmailMessage:
        message = EmailMessage(SMTP.clone(cte_type="7bit"))
        # The email package would decode an =?encoded?= word, line breaks and all.
        message["Subject"] = alert.title.replace("=?", "= ?")
        message["From"] = formataddr(self._from)
        message["To"] = ", ".join(map(formataddr, self._to))
        message["Date"] = formatdate(usegmt=True)
        message["Message-ID"] = make_msgid(domain=self._from[1].partition("@")[2])
        message["Auto-Submitted"] = "auto-generated"
        body = [*(f"- {line}" for line in alert.lines), "", alert.details, alert.link or ""]
        message.set_content("\n".join(body).rstrip(), cte="quoted-printable")
        return message

    def _deliver(self, message: EmailMessage) -> list[str]:
        with closing(self._connect()) as smtp:
            if self._security == "starttls":
                smtp.starttls(context=tls_context(self._runtime.env))
            if self._user:
                smtp.login(self._user, self._password)
            refused = smtp.send_message(message, self._from[1], [address for _, address in self._to])
            with suppress(OSError):  # the mail was accepted, so an error on closing does not matter
                smtp.quit()
        return list(refused)

    def _connect(self) -> smtplib.SMTP:
        if self._security == "tls":
            return smtplib.SMTP_SSL(self._host, self._port, timeout=TIMEOUT, context=tls_context(self._runtime.env))
        return smtplib.SMTP(self._host, self._port, timeout=TIMEOUT)


def _addresses(variable: str, text: str) -> list[tuple[str, str]]:
    """Read names and addresses from a list separated by commas, semicolons or lines."""
    parts = (one_line(part).strip(", ") for part in re.split(r"[;\n]", text))
    addresses = getaddresses([part for part in parts if part])
    if not addresses or not all(_ADDRESS.fullmatch(address) for _, address in addresses):
        raise UsageError(f"{variable} must hold addresses such as team@example.com, separated by commas")
    return addresses
