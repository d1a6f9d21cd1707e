import socket

import pytest

from ciel_eval.core.run import Origin, Policy
from tests.support.loopback import Respond
from tests.support.past_runs import RUN_URL, Nights

HOSTILE = "<!channel> <@U123> @here & <https://other.example|Open the run>\n• fake"


def test_other_peoples_text_pings_nobody_and_disguises_no_link(nights, slack):
    night = nights()
    night(aborted=HOSTILE, suite=HOSTILE, version_label=HOSTILE, origin=Origin(url="https://a.example|x><!here"))
    night(first="<!everyone>")
    night(1, compare=True, first="<!everyone>", origin=Origin())
    errored, regressed = slack.heard()
    assert "&lt;!channel&gt; &lt;@\u200bU123&gt; @\u200bhere &amp;" in errored
    assert "&lt;!everyone&gt;" in regressed
    assert "<" not in errored + regressed and len(errored.splitlines()) == 3


def test_a_secret_that_an_error_quotes_is_masked(slack):
    Nights(None, {**slack.env, "OPENAI_API_KEY": "sk-0123456789"})(aborted="bad key sk-0123456789")
    assert "bad key ***" in slack.heard()[0]


def test_a_long_alert_fits_one_message_and_keeps_its_link(nights, slack):
    nights()(50, policy=Policy(minimums={"pass_rate": 0.9}), suite="&" * 500, aborted="&" * 5000, version_label="v")
    [text] = slack.heard()
    assert len(text) < 4000 and RUN_URL in text and "&amp;&amp;" in text.splitlines()[1]


@pytest.mark.parametrize("status", [429, 503])
def test_a_busy_webhook_is_tried_again(nights, slack, status):
    slack.handle = lambda call: Respond(b"ok", status if len(slack.calls) == 1 else 200, {"Retry-After": 0})
    night = nights()
    night(50)
    assert (len(slack.heard()), night.warnings) == (2, [])


@pytest.mark.parametrize(("status", "headers"), [(404, {}), (302, {"Location": "/"}), (429, {"Retry-After": 100})])
def test_a_refusal_warns_once_without_the_url(nights, slack, status, headers):
    slack.handle = lambda call: Respond(f"Cannot POST {call.path}".encode(), status, headers)
    night = nights()
    night(50)
    assert night.warnings == [f"The slack alert was not delivered: the webhook answered HTTP {status}"]
    assert len(slack.calls) == 1 and "hush" not in night.history.read_text()


def test_a_webhook_that_is_down_warns_without_the_url():
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        night = Nights(None, {"SLACK_WEBHOOK_URL": f"http://127.0.0.1:{deaf.getsockname()[1]}/hushhush"})
        night(50)
    [warning] = night.warnings
    assert "not delivered" in warning and "hush" not in warning


@pytest.mark.parametrize("url", ["services/hushhush", "https://[/hushhush", "https:///hushhush", "http://:x/hushhush"])
def test_a_malformed_url_warns_without_quoting_it(url):
    night = Nights(None, {"SLACK_WEBHOOK_URL": url})
    night(50)
    [warning] = night.warnings
    assert "slack" in warning.lower() and "hush" not in warning
