"""Bedrock and Vertex AI. Every call goes to a loopback server."""

import hmac
import re
from hashlib import sha256
from urllib.parse import quote

import pytest

from tests.support.asking import model_at
from tests.support.calling import (
    any_format,
    api_error,
    in_turn,
)
from tests.support.loopback import Respond, completion

HAIKU = "eu.anthropic.claude-haiku-4-5-20251001-v1:0"
AWS = {"AWS_REGION": "eu-west-1", "AWS_EC2_METADATA_DISABLED": "true"}
KEY_ID, SECRET, TOKEN = "ASIA-TEST-ID", "made-up-secret-key", "made-up-session-token"
KEYS = {**AWS, "AWS_ACCESS_KEY_ID": KEY_ID, "AWS_SECRET_ACCESS_KEY": f"{SECRET}\n", "AWS_SESSION_TOKEN": TOKEN}
GOOGLE = {"GOOGLE_CLOUD_PROJECT": "acme", "GOOGLE_OAUTH_ACCESS_TOKEN": "ya29.made-up"}


def signed_for(call):
    """Checks the signature as AWS does, from what arrived, and gives its region and service."""
    found = re.fullmatch(
        rf"AWS4-HMAC-SHA256 Credential={KEY_ID}/(\S+), SignedHeaders=(\S+), Signature=(\w+)",
        call.headers["Authorization"],
    )
    scope, names, signature = found.groups()
    headers = "".join(f"{name}:{call.headers[name]}\n" for name in names.split(";"))
    request = "\n".join((call.method, quote(call.path), "", headers, names, sha256(call.body).hexdigest()))
    text = "\n".join(("AWS4-HMAC-SHA256", call.headers["X-Amz-Date"], scope, sha256(request.encode()).hexdigest()))
    key = f"AWS4{SECRET}".encode()
    for part in (*scope.split("/"), text):
        key = hmac.digest(key, part.encode(), "sha256")
    assert (key.hex(), call.headers["X-Amz-Security-Token"]) == (signature, TOKEN)
    return tuple(scope.split("/")[1:3])


PROFILE = "arn:aws:bedrock:eu-west-1:123456789012:application-inference-profile/a1"
INVOKE = f"/model/{PROFILE.replace('/', '%2F')}/invoke"


@pytest.mark.parametrize(
    ("is_claude", "paths"), [(True, [INVOKE] * 2), (False, [INVOKE, *["/openai/v1/chat/completions"] * 2])]
)
def test_a_profile_that_names_no_model_is_asked_as_claude_and_then_as_any_other(ask, serve, is_claude, paths):
    refusal = Respond({"message": "Malformed input request: extraneous key [anthropic_version]"}, 400)
    server = serve(lambda call: refusal if call.path == INVOKE and not is_claude else any_format(call))
    results = ask.all("ab", env=KEYS, concurrency=1, **model_at(server, "bedrock", "", PROFILE))
    assert [result.response for result in results] == ["hi", "hi"]
    assert [call.path for call in server.calls] == paths
    assert set(map(signed_for, server.calls)) == {("eu-west-1", "bedrock")}


@pytest.mark.parametrize(
    ("model", "service"),
    [("qwen.qwen3-32b", "bedrock-mantle"), ("anthropic.claude-sonnet-5", "bedrock-mantle"), (HAIKU, "bedrock")],
)
def test_with_no_key_a_request_is_signed(ask, serve, model, service):
    server = serve(any_format)
    assert ask("¿Qué?", env=KEYS, **model_at(server, "bedrock", "", model)).response == "hi"
    assert signed_for(server.calls[0]) == ("eu-west-1", service)


def test_a_retry_is_signed_too(ask, serve):
    server = serve(in_turn(api_error(503, "Busy"), completion("hi")))
    ask(env=KEYS, retries=1, **model_at(server, "bedrock"))
    assert list(map(signed_for, server.calls)) == [("eu-west-1", "bedrock-mantle")] * 2


@pytest.mark.parametrize(("env", "header"), [({**KEYS, "AWS_BEARER_TOKEN_BEDROCK": "k"}, "Bearer k"), (AWS, None)])
def test_a_key_wins_over_credentials_and_a_gateway_needs_neither(ask, serve, env, header):
    server = serve(any_format)
    ask(env=env, **model_at(server, "bedrock", "", "anthropic.claude-sonnet-5"))
    assert server.calls[0].headers["Authorization"] == header
    assert server.calls[0].headers["anthropic-version"]


def test_a_refused_signature_names_the_credentials_and_hides_them(ask, serve):
    server = serve(lambda call: Respond({"Message": f"No match for x-amz-security-token:{TOKEN}"}, 403))
    ask(env=KEYS, **model_at(server, "bedrock"))
    assert re.search(r"AWS credentials.*token:\*\*\*", ask.file["aborted"])


def by_profile(workspace, serve):
    keys = f"aws_access_key_id={KEY_ID}\naws_secret_access_key={SECRET}\naws_session_token={TOKEN}"
    workspace.write(".aws/credentials", f"[evals]\n{keys}\n")
    return {"AWS_PROFILE": "evals"}


def by_role(workspace, serve, status=200):
    keys = f"<AccessKeyId>{KEY_ID}</AccessKeyId><SecretAccessKey>{SECRET}</SecretAccessKey>"
    session = f"<SessionToken>{TOKEN}</SessionToken><Expiration>2100-01-01T00:00:00Z</Expiration>"
    result = f"<Credentials>{keys}{session}</Credentials>"
    body = f"<R><AssumeRoleWithWebIdentityResult>{result}</AssumeRoleWithWebIdentityResult></R>"
    if status != 200:
        body = "<ErrorResponse><Error><Code>AccessDenied</Code><Message>Not yours</Message></Error></ErrorResponse>"
    return {
        "AWS_ENDPOINT_URL": serve(lambda call: Respond(body.encode(), status)).url,
        "AWS_ROLE_ARN": "arn:aws:iam::123456789012:role/evals",
        "AWS_WEB_IDENTITY_TOKEN_FILE": str(workspace.write("identity", "made-up-identity")),
    }


def run_on_bedrock(workspace, server, env, expect):
    workspace.write("cases.json", [{"query": "Hello?", "checks": ["regex:^hi"]}])
    flags = ("--provider", "bedrock", "--base-url", server.url, "--model", "qwen.qwen3-32b")
    return workspace.run("run", "--dataset", "cases.json", *flags, env={**AWS, **env}, expect=expect)


@pytest.mark.parametrize("sign_in", [by_profile, by_role])
def test_a_run_signs_in_as_aws_tools_do_and_keeps_the_token_secret(workspace, serve, sign_in):
    server = serve(lambda call: completion(f"hi {call.headers['X-Amz-Security-Token']}"))
    done = run_on_bedrock(workspace, server, sign_in(workspace, serve), expect=0)
    assert signed_for(server.calls[0]) == ("eu-west-1", "bedrock-mantle")
    assert TOKEN not in done.output + workspace.read("results.json")


def test_a_role_that_cannot_be_assumed_stops_the_run(workspace, serve):
    server = serve(any_format)
    assert "AccessDenied" in run_on_bedrock(workspace, server, by_role(workspace, serve, 403), expect=3).output
    assert not server.calls


@pytest.mark.parametrize("typed", ["", "/v1/projects/acme/locations/global/endpoints/openapi"])
@pytest.mark.parametrize(
    ("model", "path", "named", "version"),
    [
        ("gemini-3.5-flash", "endpoints/openapi/chat/completions", "google/gemini-3.5-flash", None),
        ("meta/llama-4-maas", "endpoints/openapi/chat/completions", "meta/llama-4-maas", None),
        ("openai/gpt-oss-20b-maas", "endpoints/openapi/chat/completions", "openai/gpt-oss-20b-maas", None),
        ("openai/gpt-5.5", "publishers/openai/v1/responses", "gpt-5.5", None),
        ("gpt-5.5", "publishers/openai/v1/responses", "gpt-5.5", None),
        ("claude-haiku-4-5@1", "publishers/anthropic/models/claude-haiku-4-5@1:rawPredict", None, "vertex-2023-10-16"),
    ],
)
def test_vertex_serves_claude_and_the_rest_with_a_bearer_token(ask, serve, typed, model, path, named, version):
    server = serve(any_format)
    env = {**GOOGLE, "GOOGLE_CLOUD_QUOTA_PROJECT": "billing"}
    assert ask(env=env, **model_at(server, "vertex", typed, model)).response == "hi"
    [call] = server.calls
    assert call.path == f"/v1/projects/acme/locations/global/{path}"
    assert (call.json.get("model"), call.json.get("anthropic_version")) == (named, version)
    assert (call.headers["Authorization"], call.headers["x-goog-user-project"]) == ("Bearer ya29.made-up", "billing")


def test_a_publishers_name_does_not_hide_the_price(ask, serve):
    server, names = serve(any_format), ("google/gemini-2.5-flash", "gemini-2.5-flash")
    named, bare = (ask(env=GOOGLE, **model_at(server, "vertex", "", name)).cost for name in names)
    assert named == bare > 0
