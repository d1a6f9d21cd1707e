import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ciel_eval.core.secrets import Secrets
from ciel_eval.core.text import log_safe, one_line, printable

hostile = st.lists(st.sampled_from([*":#[ \t\n\r\x1b\x85\u2028\ud800a", "::", "##[", "vso", "error"])).map("".join)


@given(hostile)
def test_no_line_of_safe_text_is_a_runner_command(text):
    shown = log_safe(printable(text))
    assert not any(line.lstrip().startswith("::") for line in shown.splitlines())
    assert not re.search(r"##(vso)?\[|\x1b", shown)
    assert shown.encode() == shown.encode(errors="replace")


@given(hostile, st.integers(1, 20))
def test_one_line_is_one_line_within_its_limit(text, limit):
    shown = one_line(text, limit)
    assert len(shown.splitlines()) <= 1 and len(shown) <= limit


@pytest.mark.parametrize(
    "name", ["OPENAI_API_KEY", "INPUT_GITHUB-TOKEN", "SLACK_WEBHOOK_URL", "db_password", "APIKEY", "SMTP_PASS"]
)
def test_a_variable_with_a_secrets_name_is_masked_in_each_form(name):
    secrets = Secrets({name: " a/secret+value\n"})
    assert secrets.mask("a/secret+value, a%2Fsecret%2Bvalue and a/secret%2Bvalue") == "***, *** and ***"


@pytest.mark.parametrize(
    ("name", "value"),
    [("TOKENIZERS_PARALLELISM", "disabled"), ("KEY_FILE", "keys/service.json"), ("OPENAI_API_KEY", "ollama")],
)
def test_settings_and_placeholders_do_not_garble_answers(name, value):
    assert Secrets({name: value}).mask(value) == value


def test_the_password_in_a_variables_url_is_masked_whatever_its_name():
    url = "postgresql+psycopg://app:correct-horse@db/shop"
    assert Secrets({"DATABASE_URL": url}).mask(url) == "postgresql+psycopg://app:***@db/shop"
