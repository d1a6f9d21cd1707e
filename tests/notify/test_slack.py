import socket

import pytest

from tests.support.loopback import Respond
from tests.support.past_runs import RUN_URL

MARKUP = "<!channel> <@U123> @here & <https://other.example|Open the run>\n• fake"


def test_other_peoples_text_pings_nobody_and_disguises_no_link(breach, slack):
    link = {"CI_JOB_URL": "https://a.example|x><!here"}
    breach(slack.env | link, "--name", MARKUP, "--version-label", MARKUP)
    [text] = slack.heard()
    assert "&lt;!channel&gt; &lt;@\u200bU123&gt; @\u200bhere &amp;" in text
    assert "<" not in text and len(text.splitlines()) == 3


def test_a_long_error_is_masked_fits_one_message_and_keeps_its_link(breach, slack, model):
    server = model(lambda call: Respond({"error": {"message": f"bad key sk-0123456789 {'&' * 5000}"}}, 401))
    breach(slack.env | {"OPENAI_API_KEY": "sk-0123456789"}, *server.flags, "--name", "&" * 100, expect=3)
    [text] = slack.heard()
    assert "bad key ***" in text and "&amp;&amp;" in text.splitlines()[1]
    assert len(text) < 4000 and RUN_URL in text


@pytest.mark.parametrize("status", [429, 503])
def test_a_busy_webhook_is_tried_again(breach, slack, status):
    slack.handle = lambda call: Respond(b"ok", status if len(slack.calls) == 1 else 200, {"Retry-After": 0})
    assert (breach(slack.env), len(slack.heard())) == ([], 2)


@pytest.mark.parametrize(("status", "headers"), [(404, {}), (302, {"Location": "/"}), (429, {"Retry-After": 100})])
def test_a_refusal_warns_once_without_the_url(breach, workspace, slack, status, headers):
    slack.handle = lambda call: Respond(f"Cannot POST {call.path}".encode(), status, headers)
    [warning] = breach(slack.env, "--history", "history.jsonl")
    assert f"HTTP {status}" in warning and len(slack.calls) == 1
    assert "hush" not in warning + workspace.read("history.jsonl")


def test_a_webhook_that_is_down_warns_without_the_url(breach):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        [warning] = breach({"SLACK_WEBHOOK_URL": f"http://127.0.0.1:{deaf.getsockname()[1]}/hushhush"})
    assert "not delivered" in warning and "hush" not in warning


@pytest.mark.parametrize("url", ["services/hushhush", "https://[/hushhush", "https:///hushhush", "http://:x/hushhush"])
def test_a_malformed_url_warns_without_quoting_it(breach, url):
    [warning] = breach({"SLACK_WEBHOOK_URL": url})
    assert "slack" in warning.lower() and "hush" not in warning
