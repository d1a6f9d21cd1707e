"""The addresses, keys and options of a model on a loopback server."""

import pytest

from ciel_eval import UsageError
from tests.support.asking import model_at
from tests.support.loopback import Respond, chat, completion

KEY = "k-0123456789"


@pytest.fixture
def server(serve):
    return serve(lambda call: Respond({"content": [], **completion("hi").body}))


@pytest.mark.parametrize("path", ["/v1/chat/completions", "/chat/completions"])
def test_a_bare_host_is_served_under_v1_or_at_its_root(ask, serve, path):
    server = serve(chat(lambda call: "hi" if call.path == path else Respond({"detail": "Not Found"}, 404)))
    assert [result.response for result in ask.all("abc", concurrency=1, **model_at(server, path=""))] == ["hi"] * 3
    assert len(server.calls) <= 4


@pytest.mark.parametrize(
    ("settings", "named"),
    [
        ({"provider": "opnai"}, "'openai'"),
        ({"provider": "azure", "base_url": None}, "AZURE_OPENAI_ENDPOINT"),
        ({"provider": "bedrock", "base_url": None}, "AWS_REGION"),
        *[({"base_url": url}, "--base-url") for url in ("ftp://x", "http://", "http://x:port", "a b")],
        ({"api_key_env": "$KEY"}, "--api-key-env"),
        ({"target": "app.py:answer"}, "--target"),
        ({"mock_response": "x"}, "--mock-response"),
        ({"provider": "mock", "model": None}, "--base-url"),
        ({"provider": "mock", "base_url": None}, "--provider openai"),
        ({"check": "rubric:Kind", "judge_provider": "recorded"}, "--judge-provider"),
        ({"check": "rubric:Kind", "judge_provider": "azure"}, "--judge-model"),
        ({"header": {"X-Key: abc": ""}}, "NAME=VALUE"),
        ({"header": {"X-A": "a\nb"}}, "X-A"),
        ({"param": {"temperature": 0, "stream": True}}, "'stream'"),
        ({"param": {"model": "other"}}, "'model'"),
        ({"param": {"messages": [{}]}}, "'messages'"),
        ({"param": {"input": "a"}}, "'input'"),
    ],
)
def test_what_makes_no_sense_is_refused_with_its_cure(ask, server, settings, named):
    with pytest.raises(UsageError, match=named):
        ask(**model_at(server) | settings)
    assert not server.calls


def test_a_custom_server_needs_no_key_and_can_come_from_the_environment(ask, server):
    ask(provider="openai", model="m", env={"OPENAI_BASE_URL": f"{server.url}/v1"})
    assert "Authorization" not in server.calls[0].headers


@pytest.mark.parametrize(
    ("name", "variable", "path", "header", "value"),
    [
        ("openai", "OPENAI_API_KEY", "/v1/chat/completions", "Authorization", f"Bearer {KEY}"),
        ("azure", "AZURE_OPENAI_API_KEY", "/openai/v1/chat/completions", "Authorization", f"Bearer {KEY}"),
        ("gemini", "GEMINI_API_KEY", "/v1beta/openai/chat/completions", "Authorization", f"Bearer {KEY}"),
        ("openrouter", "OPENROUTER_API_KEY", "/api/v1/chat/completions", "Authorization", f"Bearer {KEY}"),
        ("groq", "GROQ_API_KEY", "/openai/v1/chat/completions", "Authorization", f"Bearer {KEY}"),
        ("mistral", "MISTRAL_API_KEY", "/v1/chat/completions", "Authorization", f"Bearer {KEY}"),
        ("bedrock", "AWS_BEARER_TOKEN_BEDROCK", "/v1/chat/completions", "Authorization", f"Bearer {KEY}"),
        ("vllm", "VLLM_API_KEY", "/v1/chat/completions", "Authorization", f"Bearer {KEY}"),
        ("ollama", "OPENAI_API_KEY", "/v1/chat/completions", "Authorization", None),
        ("anthropic", "ANTHROPIC_API_KEY", "/v1/messages", "x-api-key", KEY),
        ("anthropic", "ANTHROPIC_AUTH_TOKEN", "/v1/messages", "Authorization", f"Bearer {KEY}"),
    ],
)
def test_each_provider_sends_its_own_key_less_a_line_break(ask, server, name, variable, path, header, value):
    ask(env={variable: f"{KEY}\r\n"}, **model_at(server, name, ""))
    assert (server.calls[0].path, server.calls[0].headers[header]) == (path, value)


def test_an_azure_deployments_url_is_called_in_the_older_style(ask, server):
    env, deployment = {"AZURE_OPENAI_API_KEY": KEY}, model_at(server, "azure", "/openai/deployments/d")
    with pytest.raises(UsageError, match="api-version"):
        ask(env=env, **deployment)
    ask(env=env | {"OPENAI_API_VERSION": "2024-10-21"}, **deployment)
    assert server.calls[0].path == "/openai/deployments/d/chat/completions?api-version=2024-10-21"
    assert server.calls[0].headers["api-key"] == KEY


def test_a_named_variable_replaces_the_usual_one_and_must_be_set(ask, server):
    ask(env={"OPENAI_API_KEY": "usual", "MINE": KEY}, api_key_env="MINE", **model_at(server))
    assert server.calls[0].headers["Authorization"] == f"Bearer {KEY}"
    with pytest.raises(UsageError, match="MINE"):
        ask(env={"OPENAI_API_KEY": "usual"}, api_key_env="MINE", **model_at(server))


@pytest.mark.parametrize("spec", [{"env": {"OPENAI_API_KEY": "s3cr3t\nmore"}}, {"api_key_env": "sk-s3cr3t"}])
def test_a_misplaced_or_mangled_key_is_not_quoted(ask, server, spec):
    with pytest.raises(UsageError) as failure:
        ask(**model_at(server), **spec)
    assert "s3cr3t" not in str(failure.value)


def test_headers_are_filled_from_the_environment_and_kept_secret(ask, serve):
    server = serve(lambda call: completion(f"{KEY} search $5"))
    env = {"OPENAI_API_KEY": "usual", "GATE": f"{KEY}\n", "OPENAI_ORG_ID": "org-1"}
    headers = {"authorization": "Token ${GATE}", "X-Team": "search $5"}
    assert ask(env=env, header=headers, **model_at(server)).response == "*** search $5"
    sent = server.calls[0].headers
    assert sent.get_all("Authorization") == [f"Token {KEY}"]
    assert (sent["X-Team"], sent["OpenAI-Organization"]) == ("search $5", "org-1")
    with pytest.raises(UsageError, match="GATE"):
        ask(header=headers, **model_at(server))
