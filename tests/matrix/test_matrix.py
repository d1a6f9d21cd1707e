"""Choosing among variants, with `matrix` and with `compare`."""

import json
import shutil
from pathlib import Path

import pytest

from tests.support.loopback import completion

EXAMPLE = Path(__file__).parents[2] / "examples" / "matrix"


def standings(output):
    return [line.split("  ")[0] for line in output.splitlines() if " no worse  " in line or " better  " in line]


def test_the_example_names_the_cheapest_and_compare_gives_the_same_table(workspace):
    shutil.copytree(EXAMPLE, workspace.path, dirs_exist_ok=True)
    assert "In all: 240 calls" in workspace.run("matrix", "--dry-run", expect=0).stdout
    ran = workspace.run("matrix", "--markdown", "matrix.md", expect=0).stdout
    assert standings(ran) == ["small"]
    assert "small is the cheapest" in ran and "small is the cheapest" in workspace.read("matrix.md")
    assert "sixty-one" in workspace.read("matrix.html")
    files = [f"results-{name}.json" for name in ("large", "small", "tiny")]
    table, _, choice = workspace.run("compare", *files, expect=0).stdout.rpartition("\n\n")
    assert ran.startswith(table) and choice.startswith("small may be")
    assert workspace.json("results-small+fresh.json")["spend"]["calls"] == 80
    assert not list(workspace.path.glob("*.journal"))


@pytest.fixture
def models(workspace, serve):
    """Three models behind one server, and four cases that need a judge."""
    verdict = json.dumps({"reason": "Fine.", "pass": True})
    server = serve(lambda call: completion(verdict if "response_format" in call.json else "<script>@everyone"))
    workspace.write("cases.json", [{"query": f"Question {number}"} for number in range(4)])
    variants = {name: {"model": name} for name in ("a", "b", "c")}
    settings = {"dataset": "cases.json", "provider": "openai", "base-url": server.url, "check": ["rubric:It is fine."]}
    workspace.write("ciel-eval.yaml", {**settings, "price": "1000,0", "concurrency": 1, "variants": variants})
    return server


def test_the_first_variants_judge_grades_them_all(workspace, models):
    assert "too small to tell" in workspace.run("matrix", expect=0).stdout
    assert [call.json["model"] for call in models.calls if "response_format" in call.json] == ["a"] * 12
    assert "<script>" not in workspace.read("matrix.html")


@pytest.mark.parametrize("budget", [("--max-calls", 10), ("--max-cost", 0.095)])
def test_one_budget_covers_them_all_and_resume_pays_for_nothing_twice(workspace, models, budget):
    assert standings(workspace.run("matrix", *budget, expect=3).stdout) == []
    assert len(models.calls) == 10
    workspace.run("matrix", "--resume", expect=0)
    assert len(models.calls) == 24


def test_a_lucky_first_round_is_found_out_within_the_budget_and_names_may_be_in_any_script(workspace, serve):
    def handle(call):
        is_lucky = sum(other.json["model"] == "small" for other in server.calls) <= 8
        return completion("yes" if call.json["model"] == "large" or is_lucky else "no")

    server = serve(handle)
    workspace.write("cases.json", [{"query": f"Question {number}", "expected": "yes"} for number in range(8)])
    variants = {"大模型": {"model": "large", "price": "2,2"}, "小模型": {"model": "small", "price": "1,1"}}
    settings = {"dataset": "cases.json", "provider": "openai", "base-url": server.url, "max-drop": 0.5}
    workspace.write("ciel-eval.yaml", {**settings, "concurrency": 1, "variants": variants})
    assert standings(workspace.run("matrix", "--max-calls", 20, expect=3).stdout) == []
    assert standings(workspace.run("matrix", "--resume", expect=0).stdout) == []
    assert len(server.calls) == 32
    rates = [workspace.json(f"results-小模型{end}.json")["kpis"]["pass_rate"] for end in ("", "+fresh")]
    assert rates == [1, 0]


def test_a_reference_that_raises_on_every_case_gives_no_choice(workspace):
    workspace.write("cases.json", [{"query": f"Question {number}", "expected": "yes"} for number in range(8)])
    workspace.write("app.py", "large = lambda q: 1 / 0\nsmall = lambda q: dict(text='yes', cost=1)")
    variants = {name: {"target": f"app.py:{name}"} for name in ("large", "small")}
    workspace.write("ciel-eval.yaml", {"dataset": "cases.json", "provider": "python", "variants": variants})
    assert "No variant can be chosen" in workspace.run("matrix", expect=3).stdout


def test_a_variant_whose_setting_cannot_reach_the_target_is_refused(workspace):
    workspace.write("cases.json", [{"query": "Question", "expected": "yes"}])
    workspace.write("app.py", "def answer(q): open('asked', 'w')")
    variants = {"as is": None, "small": {"model": "no-such-model"}}
    workspace.write("ciel-eval.yaml", {"dataset": "cases.json", "target": "app.py:answer", "variants": variants})
    assert "'small'" in workspace.run("matrix", "--provider", "python", expect=2).stderr
    assert not (workspace.path / "asked").exists()


def test_the_last_variants_missing_key_is_found_before_the_first_call(workspace, models):
    settings = workspace.json("ciel-eval.yaml")
    settings["variants"]["c"]["api-key-env"] = "OTHER_KEY"
    workspace.write("ciel-eval.yaml", settings)
    assert "OTHER_KEY" in workspace.run("matrix", expect=2).output
    assert not models.calls


def test_redaction_keeps_text_out_of_the_page(workspace, models):
    workspace.run("matrix", "--redact", expect=0)
    assert not any(word in workspace.read("matrix.html") for word in ("Question", "everyone"))


@pytest.mark.parametrize(("fair", "standing"), [(True, "worse"), (False, "cannot tell")])
def test_a_pairwise_check_compares_each_variant_with_the_first(workspace, serve, fair, standing):
    def handle(call):
        if "response_format" not in call.json:
            return completion({"a": "FULL", "b": "THIN"}[call.json["model"]])
        first_wins = not fair or call.prompt.index("FULL") < call.prompt.index("THIN")
        return completion(json.dumps({"reason": "It says more.", "winner": "A" if first_wins else "B"}))

    server = serve(handle)
    workspace.write("cases.json", [{"query": f"Question {number}"} for number in range(8)])
    settings = {"dataset": "cases.json", "provider": "openai", "base-url": server.url, "check": ["pairwise:Says more."]}
    workspace.write("ciel-eval.yaml", {**settings, "max-drop": 0.5, "variants": {n: {"model": n} for n in "ab"}})
    assert "In all: 32 calls" in workspace.run("matrix", "--dry-run", expect=0).stdout
    assert f"points  {standing}  " in workspace.run("matrix", expect=0 if fair else 3).stdout
    assert len(server.calls) == 32


def test_the_page_shows_an_agents_calls_and_turns(workspace):
    shutil.copytree(EXAMPLE.with_name("agent"), workspace.path, dirs_exist_ok=True)
    variants = "variants: {full: {system: policy.txt}, short: {system: policy-shortened.txt}}\n"
    workspace.write("ciel-eval.yaml", workspace.read("ciel-eval.yaml") + variants)
    workspace.run("matrix", expect=0)
    page = workspace.read("matrix.html")
    assert "refund(order=17, amount=24.5) → Refunded" in page and "user: Refund it." in page


def test_a_variant_that_loses_a_rare_class_is_not_chosen(workspace):
    labels = ["fraud"] * 4 + ["fine"] * 396
    workspace.write("cases.json", [{"query": f"{label} {n}", "expected": label} for n, label in enumerate(labels)])
    workspace.write(
        "app.py", "large = lambda q: dict(text=q.split()[0], cost=2)\nsmall = lambda q: dict(text='fine', cost=1)"
    )
    variants = {name: {"target": f"app.py:{name}"} for name in ("large", "small")}
    workspace.write(
        "ciel-eval.yaml", {"dataset": "cases.json", "provider": "python", "checks": ["classify"], "variants": variants}
    )
    printed = workspace.run("matrix", expect=0).stdout
    assert standings(printed) == []
    assert "The gate would not pass a change to small" in printed
