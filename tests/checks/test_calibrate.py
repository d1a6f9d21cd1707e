import json

import pytest

from tests.support.loopback import Respond

# Their faithfulness is 1, 0.75, 0.5 and 0.
ANSWERS = [("a b c d", True), ("a b c x", True), ("a b x y", False), ("w x y z", False)]


@pytest.fixture
def calibrate(workspace):
    rows = [
        {"input": "q", "context": "a b c d", "output": text, "good": good, "label": "Fine" if good else "Made up"}
        for text, good in ANSWERS
    ]
    workspace.write("labelled.json", rows)

    def run(*flags, expect=0):
        return " ".join(workspace.run("calibrate", "--dataset", "labelled.json", *flags, expect=expect).output.split())

    return run


def test_it_prints_the_table_kappa_and_the_best_threshold(calibrate):
    now, best = calibrate("--check", "faithfulness", "--label", "label=fine").split("Best threshold: ")
    assert "threshold 0.8, on 4 labelled answers" in now
    assert "labelled good 1 1 labelled bad 0 2 agreement 75.0%, kappa 0.500" in now
    assert best.startswith("0.7 ")
    assert "labelled good 2 0 labelled bad 0 2 agreement 100.0%, kappa 1.000" in best


def judging(server):
    return ["--check", "judged_faithfulness", "--label", "good", "--judge-base-url", server.url, "--judge-model", "m"]


def test_a_judges_errors_are_left_out_in_plain_view(calibrate, model):
    server = model(lambda call: "Hmm" if "w x y z" in call.prompt else json.dumps({"reason": "Fine.", "pass": True}))
    output = calibrate(*judging(server), "--max-errors", "0.25")
    assert "labelled good 2 0 labelled bad 1 0 agreement 66.7%, kappa 0.000 Left out: 1 answer" in output
    assert "Judge: 6 calls" in output
    assert "could not grade 1 of 4" in calibrate(*judging(server), expect=3)


def test_a_refused_key_gives_no_table(calibrate, model):
    assert "kappa" not in calibrate(*judging(model(lambda call: Respond({}, 401))), expect=3)


def test_the_config_file_lends_its_judge_but_not_its_sample_or_limits(calibrate, workspace, model):
    server = model(lambda call: json.dumps({"reason": "No.", "pass": False}))
    config = {"provider": "openai", "base-url": server.url, "model": "m", "judge-sample": 0.1, "tag-min": {"x": 1}}
    workspace.write("ciel-eval.yaml", {**config, "check": ["judged_faithfulness"]})
    assert "labelled good 0 2 labelled bad 0 2" in calibrate("--label", "good")
    assert len(server.calls) == 4


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ([], "--check"),
        (["--check", "faithfulness"], "try --label good"),
        (["--check", "faithfulness", "--label", "human"], "no label in 'human'"),
        (["--check", "faithfulness", "--label", "label=great"], "every answer is labelled bad"),
        (["--check", "contains", "--label", "good"], "needs a reference"),
    ],
)
def test_bad_input_names_the_cure(calibrate, flags, message):
    assert message in calibrate(*flags, expect=2)
