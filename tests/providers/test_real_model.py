"""The providers against llama.cpp's server, which speaks both of OpenAI's formats and Anthropic's."""

import pytest

from tests.support.asking import tokens_of
from tests.support.local_model import local_model

pytestmark = pytest.mark.real

QUESTION = "What is the capital of France?"


@pytest.fixture(scope="module")
def server():
    with local_model("smollm2-135m") as model:
        yield model


@pytest.fixture(params=[("openai", ""), ("openai", "/responses"), ("anthropic", ""), ("ollama", "")], ids="".join)
def model(request, ask, server):
    name, path = request.param
    system = ask.write("system.txt", "Answer in one short sentence.")
    return {
        "provider": name,
        "model": server.name,
        "base_url": server.base_url + path,
        "system": system,
        "timeout": 300,
    }


def test_a_question_is_answered_with_its_tokens_and_latency(ask, model):
    first, second = (ask(QUESTION, param={"temperature": 0, "max_tokens": 24}, **model) for _ in range(2))
    assert ("Paris" in first.response, first.finish) == (True, "stop")
    assert first.latency_ms > 0 and first.usage["output_tokens"] > 0
    assert second.usage["input_tokens"] == first.usage["input_tokens"] > 15
    assert 0 < second.usage["cached_tokens"] <= second.usage["input_tokens"]


def test_an_answer_that_meets_the_token_limit_is_marked_as_cut_off(ask, model):
    result = ask(QUESTION, param={"temperature": 0, "max_completion_tokens": 2}, **model)
    assert (result.finish, result.usage["output_tokens"]) == ("length", 2)


def test_a_prompt_beyond_the_context_fails_only_its_case(ask, model):
    result = ask("word " * 5000, **model)
    assert (result.error_kind, "context size" in result.error) == ("case", True)


def test_a_schema_is_enforced(ask, server):
    judge = {"judge_base_url": server.base_url, "judge_model": server.name, "judge_param": {"temperature": 0}}
    assert ask(QUESTION, mock_response="Paris", check="rubric:It is a city.", timeout=300, **judge).error is None


def test_a_server_without_embeddings_stops_the_run(ask, server):
    embedding = {"embedding_base_url": server.base_url, "embedding_model": server.name}
    ask({"query": QUESTION, "expected": "Paris"}, mock_response="Lyon", check="similarity", **embedding)
    assert "does not support embeddings" in ask.file["aborted"]


def test_a_paraphrase_is_embedded_nearer_than_an_unrelated_text(ask):
    cases = [{"query": QUESTION, "expected": text} for text in ("Paris is the French capital.", "Preheat the oven.")]
    with local_model("minilm") as model:
        embedding = {"embedding_base_url": model.base_url, "embedding_model": model.name}
        results = ask.all(cases, mock_response="The capital of France is Paris.", check="similarity", **embedding)
    assert [(result.passed, result.error) for result in results] == [(True, None), (False, None)]


@pytest.mark.parametrize(
    ("path", "fields"),
    [
        ("chat/completions", {"messages": "{{messages}}", "max_tokens": 4, "stream_options": {"include_usage": True}}),
        ("messages", {"messages": "{{messages}}", "max_tokens": 4}),
        ("responses", {"input": "{{prompt}}", "max_output_tokens": 24}),
    ],
)
def test_a_stream_is_read_as_the_whole_reply_is(ask, server, path, fields):
    bodies = ({"model": server.name, "temperature": 0, "stream": stream, **fields} for stream in (False, True))
    whole, streamed = (ask(QUESTION, target=f"{server.base_url}/{path}", body=body, timeout=300) for body in bodies)
    assert whole.response.startswith("The capital")
    assert (streamed.response, streamed.finish) == (whole.response, whole.finish)
    assert tokens_of(streamed)[:2] == tokens_of(whole)[:2]
    assert 0 < streamed.first_token_ms < streamed.latency_ms
