"""The vendors' own addresses. A run would call them, so these tests ask the modules that work them out."""

import os
import sys

import pytest
from genai_prices.data import providers

from ciel_eval import ProviderSpec, Runtime, UsageError
from ciel_eval.core.errors import MissingKey
from ciel_eval.core.secrets import Secrets
from ciel_eval.providers import describe
from ciel_eval.providers.endpoint import locate
from ciel_eval.providers.presets import PRESETS
from tests.providers.test_clouds import AWS, GOOGLE, HAIKU, KEY_ID, KEYS

MANTLE = "https://bedrock-mantle.eu-west-1.api.aws"
RUNTIME = "https://bedrock-runtime.eu-west-1.amazonaws.com"


@pytest.fixture(autouse=True)
def no_aws_account(monkeypatch, tmp_path):
    """botocore reads this process's variables and files, and would end by asking the EC2 metadata service."""
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    for name in ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "BOTO_CONFIG"):
        monkeypatch.setenv(name, str(tmp_path / "none"))


def runtime(env):
    return Runtime(env, Secrets())


def test_every_preset_names_a_provider_that_genai_prices_lists():
    assert {preset.price_source for preset in PRESETS.values()} - {None} <= {provider.id for provider in providers}


def test_the_address_that_is_shown_for_a_service_holds_no_credentials():
    spec = ProviderSpec("http", target="https://ana:pw@example.test:8443/ask?key=k")
    assert describe(spec, {}).endpoint == "https://example.test:8443/ask"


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


def test_openais_own_endpoint_takes_the_newer_name_for_the_token_limit():
    assert locate(ProviderSpec("openai", "m"), {}).renames == {"max_tokens": "max_completion_tokens"}


def test_a_vendor_needs_its_key():
    with pytest.raises(MissingKey, match="OPENAI_API_KEY"):
        locate(ProviderSpec("openai", "m"), {}).sign_in(runtime({"OPENAI_API_KEY": " \n"}))


def first_url(spec, env):
    return locate(spec, env).routes(spec.model, {})[0].url


@pytest.mark.parametrize(
    ("model", "base_url", "url"),
    [
        ("openai.gpt-5.5", None, f"{MANTLE}/openai/v1/chat/completions"),
        ("openai.gpt-daybreak-blue-5.6-sol", None, f"{MANTLE}/openai/v1/responses"),
        ("google.gemma-4-31b", None, f"{MANTLE}/openai/v1/chat/completions"),
        ("xai.grok-4.6", None, f"{MANTLE}/openai/v1/chat/completions"),
        ("openai.gpt-oss-120b", None, f"{MANTLE}/v1/chat/completions"),
        ("google.gemma-3-27b-it", None, f"{MANTLE}/v1/chat/completions"),
        ("qwen.qwen3-32b", f"{MANTLE}/openai/v1", f"{MANTLE}/v1/chat/completions"),
        ("anthropic.claude-sonnet-5", None, f"{MANTLE}/anthropic/v1/messages"),
        (HAIKU, None, f"{RUNTIME}/model/{HAIKU}/invoke"),
        ("openai.gpt-oss-120b-1:0", None, f"{RUNTIME}/openai/v1/chat/completions"),
        (HAIKU, "https://gateway.test/api/v1", "https://gateway.test/api/v1/chat/completions"),
    ],
)
def test_bedrocks_address_depends_on_the_model(model, base_url, url):
    assert first_url(ProviderSpec("bedrock", model, base_url), AWS) == url


@pytest.mark.parametrize(("region", "domain"), [("eusc-de-east-1", "amazonaws.eu"), ("cn-north-1", "amazonaws.com.cn")])
def test_another_partition_has_its_own_domain_and_is_aws_all_the_same(region, domain):
    env = KEYS | {"AWS_REGION": region}
    endpoint = locate(ProviderSpec("bedrock", HAIKU), env)
    assert (endpoint.shown, endpoint.traits.vendor) == (f"https://bedrock-runtime.{region}.{domain}/model", True)
    assert f"/{region}/bedrock/" in endpoint.sign_in(runtime(env)).signer(endpoint.shown, {}, b"")["Authorization"]


def test_a_private_endpoint_is_signed_for_the_region_in_its_name():
    url = "https://vpce-1.bedrock-runtime.us-west-2.vpce.amazonaws.com"
    signer = locate(ProviderSpec("bedrock", HAIKU, url), KEYS).sign_in(runtime(KEYS)).signer
    assert "/us-west-2/bedrock/aws4_request" in signer(url, {}, b"")["Authorization"]


@pytest.mark.parametrize(
    ("env", "error", "message"),
    [
        (AWS, MissingKey, "AWS_BEARER_TOKEN_BEDROCK"),
        ({**AWS, "AWS_ACCESS_KEY_ID": KEY_ID}, UsageError, "SECRET_ACCESS"),
    ],
)
def test_aws_itself_needs_whole_credentials(env, error, message):
    with pytest.raises(error, match=message):
        locate(ProviderSpec("bedrock", "m"), env).sign_in(runtime(env))


@pytest.mark.parametrize("env", [AWS, KEYS])
def test_without_botocore_the_extra_is_named(monkeypatch, env):
    monkeypatch.setitem(sys.modules, "botocore", None)  # as if it were not installed
    with pytest.raises(UsageError, match=r"ciel-eval\[aws\]"):
        locate(ProviderSpec("bedrock", "m"), env).sign_in(runtime(env))


@pytest.mark.parametrize(
    ("location", "host"),
    [
        ("", "aiplatform.googleapis.com"),
        ("europe-west4", "europe-west4-aiplatform.googleapis.com"),
        ("eu", "aiplatform.eu.rep.googleapis.com"),
    ],
)
def test_vertexs_address_depends_on_the_location(location, host):
    traits = describe(ProviderSpec("vertex", "m"), {**GOOGLE, "GOOGLE_CLOUD_LOCATION": location})
    assert (traits.endpoint, traits.vendor) == (
        f"https://{host}/v1/projects/acme/locations/{location or 'global'}",
        True,
    )


@pytest.mark.parametrize(
    "change", [{"GOOGLE_CLOUD_PROJECT": ""}, {"GOOGLE_CLOUD_LOCATION": "a.test/"}, {"GOOGLE_OAUTH_ACCESS_TOKEN": ""}]
)
def test_vertex_names_the_variable_that_is_wrong(change):
    env = GOOGLE | change
    with pytest.raises(UsageError, match=next(iter(change))):
        locate(ProviderSpec("vertex", "m"), env).sign_in(runtime(env))
