import json
import shutil
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[2] / "examples"
RULING = json.dumps({"reason": "supported", "pass": True})


@pytest.fixture
def example(workspace):
    return lambda name: shutil.copytree(EXAMPLES / name, workspace.path, dirs_exist_ok=True)


@pytest.fixture
def openai(workspace, model):
    """Point the example, unedited, at a loopback model."""

    def start(answer):
        server = model(answer)
        workspace.env |= {"OPENAI_BASE_URL": f"{server.url}/v1", "OPENAI_API_KEY": "sk-for-the-example"}
        return server

    return start


def is_for_the_judge(call):
    return '"reason"' in "".join(message["content"] for message in call.json["messages"])


def test_the_sentiment_classifier_passes_and_fails_on_an_answer_out_of_format(workspace, example, openai):
    example("sentimiento")
    labels = {case["input"]: case["expected_output"] for case in workspace.json("golden_set.json")}
    server = openai(lambda call: RULING if is_for_the_judge(call) else labels[call.prompt.split("Reseña: ")[1]])
    workspace.run("run", expect=0)
    assert 0 < sum(map(is_for_the_judge, server.calls)) < len(labels)

    labels[next(iter(labels))] = "Parece positivo."
    workspace.run("run", expect=1)
    metrics = workspace.json()["kpis"]["metrics"]
    assert (metrics["accuracy"], metrics["format"]) == (7 / 8, 7 / 8)
    assert len(workspace.read("eval_history.jsonl").splitlines()) == 2
