"""Sends mail by SMTP, over TLS with a verified certificate unless the user says otherwise."""

import re
import smtplib
import ssl
from contextlib import closing, suppress
from email.message import EmailMessage
from email.policy import SMTP
from email.utils import formataddr, formatdate, getaddresses, make_msgid

from ciel_eval.core.errors import UsageError, did_you_mean
from ciel_eval.core.provider import Runtime
from ciel_eval.core.text import one_line
from ciel_eval.http.transport import tls_context
from ciel_eval.notify.alert import TIMEOUT, Alert, Undelivered

_PORTS = {"starttls": 587, "tls": 465, "none": 25}
_ADDRESS = re.compile(r"[\w.!#$%&'*+/=?^`{|}~-]+@[\w.-]+", re.ASCII)


class Mail:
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
            said = (
                error.smtp_error.decode(errors="replace") if isinstance(error.smtp_error, bytes) else error.smtp_error
            )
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
            with suppress(OSError):  # the mail is accepted, however the server takes its leave
                smtp.quit()
        return list(refused)

    def _connect(self) -> smtplib.SMTP:
        if self._security == "tls":
            return smtplib.SMTP_SSL(self._host, self._port, timeout=TIMEOUT, context=tls_context(self._runtime.env))
        return smtplib.SMTP(self._host, self._port, timeout=TIMEOUT)


def _addresses(variable: str, text: str) -> list[tuple[str, str]]:
    """Names and addresses, from a list separated by commas, semicolons or lines."""
    parts = (one_line(part).strip(", ") for part in re.split(r"[;\n]", text))
    addresses = getaddresses([part for part in parts if part])
    if not addresses or not all(_ADDRESS.fullmatch(address) for _, address in addresses):
        raise UsageError(f"{variable} must hold addresses such as team@example.com, separated by commas")
    return addresses
