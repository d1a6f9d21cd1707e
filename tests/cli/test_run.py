import json
import os
import pty
import subprocess
import threading

import pytest

from tests.conftest import COMMAND
from tests.support.loopback import Respond
from tests.support.sums import adder, operand, write_sums

CAPITALS = """
cases:
  - {query: "Capital of Peru?", expected: Lima}
  - {query: "Capital of Chile?", expected: Santiago, metadata: {level: 2}}
"""


def test_results_hold_everything_that_ciel_eval_wrote(workspace):
    workspace.write("evals/geo.yaml", CAPITALS)
    workspace.run("run", "--dataset", "evals/geo.yaml", "--mock-map", "Peru=lima,Chile=Lima", expect=1)
    results = workspace.json()
    assert (results["format"], results["verdict"], results["comparison"]) == (1, "fail", None)
    assert results["suite"] == "evals-geo"
    expected_kpis = {"n": 2, "passed": 1, "failed": 1, "errors": 0, "pass_rate": 0.5}
    assert results["kpis"].items() >= expected_kpis.items()
    assert results["kpis"]["metrics"] == {"exact_match": 0.5, "contains": 0.5, "f1_token": 0.5, "answer_relevance": 0}
    chile = {"query": "Capital of Chile?", "response": "Lima", "expected": "Santiago", "passed": False, "error": None}
    assert results["results"][1].items() >= {**chile, "metadata": {"level": 2}}.items()


@pytest.mark.parametrize(
    ("flags", "code"),
    [
        ([], 1),
        (["--threshold", "0.5"], 0),
        (["--threshold", "50%"], 0),
        (["--min", "pass_rate=0.5"], 0),
        (["--threshold", "0.5", "--min", "f1_token=0.6"], 1),
    ],
)
def test_limits_decide_the_exit_code(workspace, flags, code):
    workspace.write("geo.yaml", CAPITALS)
    workspace.run("run", "--dataset", "geo.yaml", "--mock-response", "Lima", *flags, expect=code)


def test_the_model_gets_the_rendered_prompts_and_only_the_parameters_asked_for(workspace, model):
    server = model(adder())
    workspace.write("prompt.txt", 'Reply like {"sum": 1}. {input}\n')
    workspace.write("system.txt", "You add.\n")
    flags = ["--prompt", "prompt.txt", "--system", "system.txt", "--param", "top_p=0.5", "--param", 'stop=["x"]']
    workspace.run("run", *write_sums(workspace, 1), *server.flags, *flags, expect=0)
    messages = [
        {"role": "system", "content": "You add."},
        {"role": "user", "content": 'Reply like {"sum": 1}. What is 0+1?'},
    ]
    assert server.calls[0].json == {"model": "a-model", "messages": messages, "top_p": 0.5, "stop": ["x"]}


def test_calls_run_at_once_up_to_the_concurrency_and_results_keep_their_order(workspace, model):
    together = threading.Barrier(4, timeout=20)

    def answer(call):
        together.wait()
        return adder()(call)

    workspace.run("run", *write_sums(workspace, 12), *model(answer).flags, "--concurrency", 4, expect=0)
    assert [result["response"] for result in workspace.json()["results"]] == [str(n + 1) for n in range(12)]


def test_an_unknown_price_is_unknown_and_a_given_one_is_used(workspace, model):
    flags = ["run", *write_sums(workspace, 4), *model(adder()).flags]
    assert "Cost: unknown" in workspace.run(*flags, expect=0).stdout
    assert workspace.json()["kpis"]["cost"] is None
    workspace.run(*flags, "--price", "1,2", expect=0)
    kpis = workspace.json()["kpis"]
    assert (kpis["tokens"], kpis["cost"], kpis["cost_per_request"]) == pytest.approx((60, 80e-6, 20e-6))
    workspace.run(*flags, "--price", "1,2", "--max", "cost_per_request=0.00001", expect=1)


def test_errored_cases_stay_in_every_mean(workspace, model):
    too_long = Respond({"error": {"message": "too long", "code": "context_length_exceeded"}}, 400)
    server = model(lambda call: too_long if operand(call) == 3 else adder()(call))
    flags = ["run", *write_sums(workspace, 4), *server.flags, "--threshold", "0"]
    assert "too long" in workspace.run(*flags, expect=3).stdout
    results = workspace.json()
    assert (results["verdict"], results["kpis"]["errors"], results["kpis"]["metrics"]["exact_match"]) == (
        "error",
        1,
        0.75,
    )
    workspace.run(*flags, "--max-errors", "25%", expect=0)


def test_a_refused_key_stops_the_run_and_reaches_no_output(workspace, model):
    key = "sk-" + "a1b2c3d4" * 4
    server = model(lambda call: Respond({"error": {"message": f"Incorrect API key provided: {key}"}}, 401))
    flags = ["--concurrency", 2, "--markdown", "report.md"]
    done = workspace.run(
        "run", *write_sums(workspace, 200), *server.flags, *flags, env={"OPENAI_API_KEY": key}, expect=3
    )
    assert len(server.calls) <= 2
    assert workspace.json()["verdict"] == "error"
    assert key not in done.output + "".join(file.read_text() for file in workspace.path.iterdir())


def test_a_secret_in_an_answer_or_a_case_is_masked_in_every_file(workspace, model):
    secret = "hunter2-" * 3
    workspace.write("cases.json", [{"query": f"Is it {secret}?", "expected": "no", "metadata": {"note": [secret]}}])
    outputs = ["--markdown", "r.md", "--junit", "r.xml", "--html", "r.html", "--history", "h.jsonl"]
    server = model(lambda call: f"It is {secret}")
    done = workspace.run(
        "run", "--dataset", "cases.json", *server.flags, *outputs, env={"DB_PASSWORD": secret}, expect=1
    )
    assert workspace.json()["results"][0]["response"] == "It is ***"
    written = [file.read_text() for file in workspace.path.iterdir() if file.name != "cases.json"]
    assert len(written) == 5
    assert secret not in done.output + "".join(written)


def test_credentials_in_flags_reach_no_output(workspace, model):
    server = model(adder())
    url = server.url.replace("//", "//me:url-password@") + "/v1"
    flags = ["--provider", "openai", "--model", "m", "--base-url", url, "--header", "X-Api-Key=header-password"]
    done = workspace.run("run", *write_sums(workspace, 1), *flags, "--markdown", "r.md", expect=0)
    assert "-password" not in done.output + workspace.read("results.json") + workspace.read("r.md")


def test_redact_keeps_case_text_out_of_every_output_and_still_compares(workspace):
    case = {"id": "one", "query": "PRIVATE q", "expected": "PRIVATE a", "context": "PRIVATE c", "note": "PRIVATE n"}
    workspace.write(
        "cases.json", [{**case, "checks": ["contains:PRIVATE a"]}, {"id": "two", "query": "b", "expected": "ok"}]
    )
    workspace.write("ciel-eval.yaml", "dataset: cases.json\nredact: true\nmock-map: {PRIVATE: PRIVATE a, b: ok}\n")
    workspace.run("run", "--out", "out/base.json", expect=0)
    workspace.write("ciel-eval.yaml", "dataset: cases.json\nredact: true\nmock-map: {PRIVATE: PRIVATE x, b: ok}\n")
    outputs = ["--out", "out/head.json", "--markdown", "out/r.md", "--junit", "out/r.xml", "--html", "out/r.html"]
    done = workspace.run("regression", "--baseline", "out/base.json", *outputs, expect=1)
    assert workspace.json("out/head.json")["comparison"]["broken"] == ["one"]
    assert "PRIVATE" not in done.output + "".join(file.read_text() for file in (workspace.path / "out").iterdir())


def test_only_runs_the_chosen_ids_and_tags(workspace):
    cases = [{"id": name, "query": name, "expected": name, "tags": [tag]} for name, tag in ("ax", "by", "cy", "dz")]
    workspace.write("cases.json", cases)
    flags = ["--dataset", "cases.json", "--model", "mock/echo"]
    workspace.run("run", *flags, "--out", "base.json", expect=0)
    workspace.run("regression", *flags, "--baseline", "base.json", "--only", "a,y", "--out", "head.json", expect=0)
    head = workspace.json("head.json")
    assert ([result["id"] for result in head["results"]], head["comparison"]["removed"]) == (["a", "b", "c"], [])


def test_results_are_strict_json_whatever_the_answer_holds(workspace, model):
    server = model(lambda call: "half a pair \ud83d, a nul \0 and NaN")
    workspace.run("run", *write_sums(workspace, 1), *server.flags, expect=1)
    results = json.loads(workspace.read("results.json"), parse_constant=pytest.fail)
    assert results["results"][0]["response"].endswith("a nul \0 and NaN")


def test_a_terminal_gets_a_progress_bar_and_colour_and_a_log_gets_plain_lines(workspace):
    flags = ["run", *write_sums(workspace, 3), "--mock-response", "1"]
    screen, terminal = pty.openpty()
    env = {**workspace.env, "TERM": "xterm"}
    with subprocess.Popen([COMMAND, *flags], cwd=workspace.path, env=env, stdout=terminal, stderr=terminal):
        os.close(terminal)
        shown = b""
        with pytest.raises(OSError, match="Input/output"):  # how a pseudo-terminal ends
            while True:
                shown += os.read(screen, 4096) or pytest.fail("no more output")
    assert "3/3" in shown.decode() and "\x1b[1;31mBlocked" in shown.decode()
    assert "\x1b" not in workspace.run(*flags, expect=1).output
