"""Addresses, keys and options. A vendor's address is only ever described, never called."""

import pytest

from ciel_eval.core.errors import MissingKey, UsageError
from ciel_eval.core.provider import ProviderSpec
from ciel_eval.providers import check_params, connect, connect_embedder, describe
from ciel_eval.providers.endpoint import locate
from tests.support.calling import provider_at, question, runtime
from tests.support.loopback import Respond, chat, completion

KEY = "k-0123456789"


@pytest.fixture
def server(serve):
    return serve(lambda call: Respond({"content": [], **completion("hi").body}))


@pytest.mark.parametrize(
    ("name", "endpoint", "price_source"),
    [
        ("openai", "https://api.openai.com/v1", "openai"),
        ("anthropic", "https://api.anthropic.com/v1", "anthropic"),
        ("azure", "https://acme.openai.azure.com/openai/v1", "azure"),
        ("gemini", "https://generativelanguage.googleapis.com/v1beta/openai", "google"),
        ("openrouter", "https://openrouter.ai/api/v1", "openrouter"),
        ("groq", "https://api.groq.com/openai/v1", "groq"),
        ("mistral", "https://api.mistral.ai/v1", "mistral"),
        ("bedrock", "https://bedrock-mantle.eu-west-1.api.aws/v1", "aws"),
        ("ollama", "http://localhost:11434/v1", None),
        ("vllm", "http://localhost:8000/v1", None),
    ],
)
def test_each_preset_is_described_without_a_key(name, endpoint, price_source):
    env = {"AZURE_OPENAI_ENDPOINT": "https://acme.openai.azure.com/", "AWS_REGION": "eu-west-1", "OPENAI_BASE_URL": ""}
    traits = describe(ProviderSpec(name, "m"), env)
    assert (traits.endpoint, traits.price_source, traits.vendor) == (endpoint, price_source, price_source is not None)


@pytest.mark.parametrize(
    ("url", "vendor", "price_source"),
    [
        ("https://api.openai.com/v1/", True, "openai"),
        ("https://api.openai.com.gateway.test/v1", False, "openai"),
        ("https://api.openai.com@gateway.test/v1", False, "openai"),
        ("http://api.openai.com/v1", False, "openai"),
        ("https://api.groq.com/openai/v1", False, "groq"),
    ],
)
def test_only_the_named_vendors_own_host_is_the_vendor(url, vendor, price_source):
    traits = describe(ProviderSpec("openai", "m"), {"OPENAI_BASE_URL": url})
    assert (traits.vendor, traits.price_source) == (vendor, price_source)


@pytest.mark.parametrize(
    ("name", "typed", "endpoint"),
    [
        ("openai", " http://localhost:8000/v1/\n", "http://localhost:8000/v1"),
        ("openai", "localhost:8000", "http://localhost:8000/v1"),
        ("openai", "[::1]:8000", "http://[::1]:8000/v1"),
        ("openai", "llm.corp.test/api", "https://llm.corp.test/api"),
        ("openai", "http://localhost/v1/chat/completions", "http://localhost/v1"),
        ("openai", "http://localhost/chat/completions", "http://localhost"),
        ("openai", "http://me:pw@localhost/v1?key=k", "http://localhost/v1"),
        ("anthropic", "http://localhost/gateway", "http://localhost/gateway/v1"),
        ("anthropic", "http://localhost/v1/messages", "http://localhost/v1"),
        ("azure", "http://localhost/openai/", "http://localhost/openai/v1"),
    ],
)
def test_a_base_url_is_taken_as_people_type_it(name, typed, endpoint):
    assert describe(ProviderSpec(name, "m", typed), {}).endpoint == endpoint


@pytest.mark.parametrize("path", ["/v1/chat/completions", "/chat/completions"])
def test_a_bare_host_is_served_under_v1_or_at_its_root(serve, path):
    server = serve(chat(lambda call: "hi" if call.path == path else Respond({"detail": "Not Found"}, 404)))
    provider = provider_at(server, path="")
    assert [provider.answer(question()).text for _ in range(3)] == ["hi"] * 3
    assert len(server.calls) <= 4


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        (ProviderSpec("opnai", "m"), "did you mean 'openai'"),
        (ProviderSpec("openai", flag_prefix="judge-"), "--judge-model"),
        (ProviderSpec("azure", "m"), "AZURE_OPENAI_ENDPOINT"),
        (ProviderSpec("azure", "m", "http://localhost/openai/deployments/m"), "api-version"),
        (ProviderSpec("bedrock", "m"), "AWS_REGION"),
        *[(ProviderSpec("openai", "m", url), "--base-url") for url in ("ftp://x", "http://", "http://x:port", "a b")],
        (ProviderSpec("openai", "m", "http://localhost/v1", api_key_env="$KEY"), "name of a variable"),
        (ProviderSpec("openai", "m", target="app.py:answer"), "--target does nothing for the openai provider"),
        (ProviderSpec("openai", "m", mock_response="x"), "--mock-response"),
        (ProviderSpec("mock", base_url="http://localhost"), "--base-url"),
        (ProviderSpec("recorded", flag_prefix="judge-"), "--judge-provider"),
        (ProviderSpec("openai", "m", headers={"X-Key: abc": ""}), "NAME=VALUE"),
        (ProviderSpec("openai", "m", headers={"X-A": "a\nb"}), "one line"),
    ],
)
def test_what_makes_no_sense_is_refused_with_its_cure(spec, message):
    with pytest.raises(UsageError, match=message):
        describe(spec, {})


def test_a_provider_without_embeddings_says_so():
    with pytest.raises(UsageError, match="--embedding-base-url"):
        connect_embedder(ProviderSpec("anthropic", "m"), runtime())


@pytest.mark.parametrize("params", [{"stream": True}, {"model": "other"}, {"messages": [{}]}, {"input": "a"}])
def test_a_parameter_cannot_replace_the_request(params):
    with pytest.raises(UsageError, match=next(iter(params))):
        check_params(ProviderSpec("openai", "m"), {"temperature": 0, **params})


def test_openais_own_endpoint_takes_the_newer_name_for_the_token_limit():
    assert locate(ProviderSpec("openai", "m"), {}).renames == {"max_tokens": "max_completion_tokens"}


def test_a_vendor_needs_its_key():
    with pytest.raises(MissingKey, match="OPENAI_API_KEY"):
        locate(ProviderSpec("openai", "m"), {}).sign_in(runtime({"OPENAI_API_KEY": " \n"}))


def test_a_custom_server_needs_no_key_and_can_come_from_the_environment(server):
    connect(ProviderSpec("openai", "m"), runtime({"OPENAI_BASE_URL": f"{server.url}/v1"})).answer(question())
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
def test_each_provider_sends_its_own_key_less_a_stray_newline(server, name, variable, path, header, value):
    provider_at(server, name, {variable: f"{KEY}\r\n"}, path="").answer(question())
    assert (server.calls[0].path, server.calls[0].headers[header]) == (path, value)


def test_an_azure_deployments_url_is_called_in_the_older_style(server):
    env = {"AZURE_OPENAI_API_KEY": KEY, "OPENAI_API_VERSION": "2024-10-21"}
    provider_at(server, "azure", env, path="/openai/deployments/d").answer(question())
    assert server.calls[0].path == "/openai/deployments/d/chat/completions?api-version=2024-10-21"
    assert server.calls[0].headers["api-key"] == KEY


def test_a_named_variable_replaces_the_usual_one_and_must_be_set(server):
    provider_at(server, env={"OPENAI_API_KEY": "usual", "MINE": KEY}, api_key_env="MINE").answer(question())
    assert server.calls[0].headers["Authorization"] == f"Bearer {KEY}"
    with pytest.raises(MissingKey, match="MINE"):
        provider_at(server, env={"OPENAI_API_KEY": "usual"}, api_key_env="MINE")


@pytest.mark.parametrize("spec", [{"env": {"OPENAI_API_KEY": "s3cr3t\nmore"}}, {"api_key_env": "sk-s3cr3t"}])
def test_a_misplaced_or_mangled_key_is_not_quoted(server, spec):
    with pytest.raises(UsageError) as failure:
        provider_at(server, **spec)
    assert "s3cr3t" not in str(failure.value)


def test_headers_are_filled_from_the_environment_and_kept_secret(server):
    given = runtime({"OPENAI_API_KEY": "usual", "GATE": f"{KEY}\n", "OPENAI_ORG_ID": "org-1"})
    headers = {"authorization": "Token ${GATE}", "X-Team": "search $5"}
    connect(ProviderSpec("openai", "m", server.url, headers=headers), given).answer(question())
    sent = server.calls[0].headers
    assert sent.get_all("Authorization") == [f"Token {KEY}"]
    assert (sent["X-Team"], sent["OpenAI-Organization"]) == ("search $5", "org-1")
    assert given.secrets.mask(f"{KEY} search $5") == "*** search $5"
    with pytest.raises(MissingKey, match="GATE"):
        provider_at(server, headers=headers)
