import socket
import ssl
from contextlib import ExitStack
from email import message_from_bytes, policy

import pytest
import trustme
from aiosmtpd.controller import Controller
from aiosmtpd.smtp import AuthResult

from tests.support.past_runs import RUN_URL

pytestmark = pytest.mark.filterwarnings("ignore:Session.login_data", "ignore:Requiring AUTH")
PASSWORD = "correct horse"


class Mailbox:
    def __init__(self):
        self.mails, self.recipients, self.logins = [], [], []

    def authenticate(self, server, session, envelope, mechanism, login):
        self.logins.append(login.login)
        return AuthResult(success=login.password == PASSWORD.encode(), handled=False)

    async def handle_RCPT(self, server, session, envelope, address, options):
        if address.startswith("gone@"):
            return "550 No such user"
        envelope.rcpt_tos.append(address)
        return "250 OK"

    async def handle_DATA(self, server, session, envelope):
        self.mails.append(message_from_bytes(envelope.content, policy=policy.default))
        self.recipients += envelope.rcpt_tos
        return "250 OK"


@pytest.fixture
def smtp(tmp_path):
    """`smtp(security)` starts a mail server, and gives its Mailbox with the `env` that reaches it."""

    def start(security="starttls", certified="127.0.0.1"):
        authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        authority.issue_cert(certified).configure_cert(context)
        authority.cert_pem.write_to_path(tmp_path / "ca.pem")
        with socket.create_server(("127.0.0.1", 0)) as spare:
            port = spare.getsockname()[1]
        box = Mailbox()
        options = {
            "starttls": {"tls_context": context, "require_starttls": True, "auth_required": True},
            "tls": {"ssl_context": context, "auth_required": True, "auth_require_tls": False},
            "none": {"auth_require_tls": False},
        }[security]
        controller = Controller(box, "127.0.0.1", port, ready_timeout=60, authenticator=box.authenticate, **options)
        controller.start()
        servers.callback(controller.stop)
        box.env = {"SMTP_HOST": "127.0.0.1", "SMTP_PORT": str(port), "SMTP_TO": "team@example.com"}
        box.env |= {"SMTP_USERNAME": "bot@example.com", "SMTP_PASSWORD": PASSWORD}
        box.env["SSL_CERT_FILE"] = str(tmp_path / "ca.pem")
        return box

    with ExitStack() as servers:
        yield start


@pytest.mark.parametrize(("security", "setting"), [("starttls", ""), ("tls", "TLS")])
def test_mail_goes_over_verified_tls_after_a_login(breach, smtp, security, setting):
    box = smtp(security)
    assert breach(box.env | {"SMTP_SECURITY": setting}) == []
    [mail] = box.mails
    assert (mail["Subject"], mail["From"]) == ("ciel-eval faq: pass_rate breach", "bot@example.com")
    assert mail["Date"] and mail["Message-ID"] and box.logins == [b"bot@example.com"]
    assert "75.0%, 5.0 points under" in mail.get_content() and RUN_URL in mail.get_content()


def test_a_relay_needs_no_tls_when_told_so(breach, smtp):
    box = smtp("none")
    assert breach(box.env | {"SMTP_SECURITY": "none", "SMTP_USERNAME": "", "SMTP_PASSWORD": ""}) == []
    assert box.mails[0]["From"] == "team@example.com"


@pytest.mark.parametrize(
    ("server", "env", "expected"),
    [
        ({}, {"SSL_CERT_FILE": ""}, "is not trusted"),
        ({"certified": "other.example"}, {}, "is not trusted"),
        ({"security": "none"}, {}, "STARTTLS"),
        ({"security": "none"}, {"SMTP_SECURITY": "none"}, "in the clear"),
    ],
)
def test_the_password_never_goes_to_an_unverified_server(breach, smtp, server, env, expected):
    box = smtp(**server)
    [warning] = breach(box.env | env)
    assert expected in warning
    assert box.logins == box.mails == []


@pytest.mark.parametrize(
    ("env", "expected"),
    [
        ({"SMTP_PASSWORD": "wrong"}, "refused the login (535)"),
        ({"SMTP_USERNAME": "", "SMTP_PASSWORD": ""}, "answered 530"),
        ({"SMTP_TO": "gone@example.com"}, "refused every address"),
        ({"SMTP_TO": ""}, "SMTP_TO must hold addresses"),
        ({"SMTP_TO": "team"}, "SMTP_TO must hold addresses"),
        ({"SMTP_HOST": "127.0.0.1:587"}, "its port goes in SMTP_PORT"),
        ({"SMTP_PORT": "smtp"}, "SMTP_PORT must be"),
        ({"SMTP_PASSWORD": ""}, "set both or neither"),
        ({"SMTP_SECURITY": "startls"}, "did you mean 'starttls'?"),
    ],
)
def test_a_wrong_setting_warns_with_its_cause(breach, smtp, env, expected):
    box = smtp()
    [warning] = breach(box.env | env)
    assert expected in warning and box.mails == []


def test_recipients_are_read_as_people_type_them_and_a_refused_one_is_named(breach, smtp):
    box = smtp()
    [warning] = breach(box.env | {"SMTP_TO": 'a@example.com; "Équipe, IA" <b@example.com>,\ngone@example.com,'})
    assert box.recipients == ["a@example.com", "b@example.com"]
    assert "refused the alert for gone@example.com" in warning


@pytest.mark.parametrize("text", ["é\r\nBcc: x@example.com\r\n.\r\n", "=?utf-8?q?x=0D=0ABcc:_x@example.com?="])
def test_other_peoples_text_adds_no_header(breach, smtp, text):
    box = smtp()
    breach(box.env, "--name", text, "--version-label", text)
    [mail] = box.mails
    assert (mail["Bcc"], box.recipients) == (None, ["team@example.com"])
    assert "x@example.com" in mail["Subject"] and "x@example.com" in mail.get_content()


def test_a_channel_that_failed_is_retried_alone(breach, smtp, slack):
    box = smtp()
    for password in ("wrong", PASSWORD, PASSWORD):
        breach(box.env | slack.env | {"SMTP_PASSWORD": password}, "--history", "history.jsonl")
    assert (len(slack.heard()), len(box.mails)) == (1, 1)
