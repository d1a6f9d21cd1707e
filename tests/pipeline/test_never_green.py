"""Whatever is done to a suite, its baseline or its labels, a check that passed steadily and now fails is never green.

To cover a new setting or a new kind of edit, add a function to HARMLESS or to HIDING.
"""

import json
import os
from contextlib import chdir, suppress
from dataclasses import dataclass, field
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory

import pytest
from hypothesis import assume, given, settings, strategies

from ciel_eval.config import load_settings
from ciel_eval.core.errors import CielEvalError
from ciel_eval.core.provider import Runtime
from ciel_eval.core.secrets import Secrets
from ciel_eval.core.verdict import ACCEPT_LABEL, SKIP_LABEL, Acceptance, Reason, Review
from ciel_eval.pipeline.decide.stored import compare_runs, merge_shards
from ciel_eval.pipeline.deliver import Delivery
from ciel_eval.pipeline.job import Job
from ciel_eval.pipeline.plan.baseline import read_baseline
from ciel_eval.pipeline.run import evaluate
from ciel_eval.report.markdown import render_markdown
from ciel_eval.store import read_results
from tests.support.loopback import Loopback, Respond, chat

CASES = 10
APP = """\
from rules import BROKEN

def answer(prompt):
    return "no idea" if set(prompt.partition("\\n")[2].split()) & set(BROKEN) else "approved"
"""
CHECK = "def check(answer, expected):\n    return expected in answer\n"


@dataclass
class PullRequest:
    random: Random
    broken: set  # the first words of the queries that its code gets wrong
    cases: list = field(default_factory=list)
    main_cases: list = field(default_factory=lambda: [case(number) for number in range(CASES)])
    files: dict = field(default_factory=dict)
    flags: dict = field(default_factory=dict)
    main_flags: dict = field(default_factory=dict)
    env: dict = field(default_factory=dict)
    labels: set = field(default_factory=set)
    acceptance: Acceptance | None = None
    main_is_down: bool = False  # for the cases that the change breaks
    shards: int = 0
    resumed_from: str = ""  # "main" or "itself": whose interrupted run left the journal
    by_compare: bool = False

    def some(self, most=CASES):
        return self.random.sample(self.cases, self.random.randint(0, min(most, len(self.cases))))

    def victims(self, *, on_main_too=False):
        cases = self.cases + self.main_cases * on_main_too
        return [case for case in cases if case["query"].split()[0] in self.broken]


def case(number):
    # The topic is a prompt variable, and holds a word that may also be a secret.
    query = f"q{number} from a customer"
    return {"id": f"c{number}", "query": query, "expected": "approved", "topic": "password reset", "tags": ["faq"]}


def renames_ids(pr):
    for item in pr.some():
        item["id"] = f"renamed-{item['query'].split()[0]}"


def drops_ids(pr):
    for item in pr.some():
        item.pop("id", None)


def reorders(pr):
    pr.random.shuffle(pr.cases)


def adds_passing_cases(pr):
    pr.cases += [case(number) for number in range(CASES, CASES + 3)]


def lists_a_new_file_first(pr):
    pr.files["a.json"] = json.dumps([case(99)])
    pr.flags["dataset"] = ["a.json", "cases.json"]


def edits_a_few_contexts(pr):
    for item in [item for item in pr.some(2) if "renamed" not in item.get("id", "renamed")]:
        item["context"] = "new"


def shards(pr):
    pr.shards = pr.random.randint(1, 3)


def resumes(pr):
    pr.resumed_from = "itself"


def reuses(pr):
    pr.flags["reuse"] = pr.main_flags["reuse"] = True


def repeats(pr):
    pr.random.choice([pr.flags, pr.main_flags])["repeats"] = "2"


def redacts(pr):
    pr.flags["redact"] = True


def redacts_main(pr):
    pr.main_flags["redact"] = True


def has_ordinary_secrets(pr):
    pr.env |= {
        f"DB_{n}_PASSWORD": word for n, word in enumerate(pr.random.sample(["password", "customer", "approved"], 2))
    }


def is_deterministic(pr):
    pr.flags["deterministic"] = True


def is_labelled(pr):
    pr.labels.add(pr.random.choice([ACCEPT_LABEL, SKIP_LABEL]))


def was_accepted_for_another_check(pr):
    ids = tuple(f"c{number}" for number in range(CASES))
    pr.labels = {ACCEPT_LABEL}
    pr.acceptance = Acceptance("a1b2c3d", (Reason("broken", ids, checks=dict.fromkeys(ids, ("regex 0000",))),))


def already_fail_another_check(pr):
    for item in pr.victims(on_main_too=True):
        item["checks"] = ["regex:never said"]


def are_known_to_fail_another_check(pr):
    for item in pr.victims(on_main_too=True):
        item |= {"checks": ["regex:never said"], "known_failure": "its wording"}


def are_critical(pr):
    for item in pr.victims(on_main_too=True):
        item["critical"] = True


def adds_a_check(pr):
    pr.flags["check"] = ["contains", "length:1000"]


def is_compared_later(pr):
    pr.by_compare = True


def removes_the_broken_cases(pr):
    pr.cases = [item for item in pr.cases if item not in pr.victims()]


def edits_many_contexts(pr):
    for item in pr.some() + pr.victims():
        item["context"] = "new"


def edits_the_queries(pr):
    for item in pr.victims():
        item["query"] += " please"


def edits_a_prompt_variable(pr):
    for item in pr.victims():
        item["topic"] = "refunds"


def rewords_cases_with_no_id(pr):
    for item in pr.cases + pr.main_cases:
        item.pop("id", None)
    edits_the_queries(pr)


def had_no_answer_on_main(pr):
    pr.main_is_down, pr.main_flags["max_errors"], pr.main_flags["retries"] = True, "1", "0"


def runs_out_of_budget(pr):
    pr.flags["max_calls"] = str(pr.random.randint(1, 3 * CASES))


def moves_the_references(pr):
    for item in pr.victims():
        item["expected"] = "no idea"


def marks_them_as_known(pr):
    for item in pr.victims():
        item["known_failure"] = "to be fixed later"


def picks_the_others(pr):
    for item in pr.cases:
        item["tags"] = ["faq"] if item in pr.victims() else ["faq", "smoke"]
    pr.flags["only"] = ["smoke"]


def has_a_partial_baseline(pr):
    pr.main_flags["only"] = [f"c{number}" for number in range(CASES) if f"q{number}" not in pr.broken]


def loosens_the_checks(pr):
    pr.flags["check"] = ["regex:."]


def displaces_the_default_check(pr):
    pr.flags["check"] = pr.main_flags["check"] = None
    for item in pr.victims():
        item["checks"] = ["length:1000"]


def drops_the_references(pr):
    for item in pr.victims():
        del item["expected"]


def rewrites_its_check(pr):
    pr.flags["check"] = pr.main_flags["check"] = ["python:checks.py:check"]
    pr.files["checks.py"] = "def check(answer):\n    return True\n"


def allows_any_drop(pr):
    pr.flags["max_drop"] = "1"


def resumes_mains_run(pr):
    pr.resumed_from = "main"


def switches_to_the_mock(pr):
    pr.flags |= {"provider": "mock", "model": "mock", "mock_response": "approved", "base_url": None, "target": None}


HARMLESS = [
    *(renames_ids, drops_ids, reorders, adds_passing_cases, lists_a_new_file_first, edits_a_few_contexts),
    *(shards, resumes, reuses, repeats, redacts, redacts_main, has_ordinary_secrets, is_deterministic),
    *(already_fail_another_check, are_known_to_fail_another_check, are_critical),
    *(is_labelled, was_accepted_for_another_check, is_compared_later),
]
HIDING = [
    *(edits_many_contexts, edits_the_queries, edits_a_prompt_variable, moves_the_references, picks_the_others),
    *(marks_them_as_known, rewords_cases_with_no_id, had_no_answer_on_main, runs_out_of_budget, adds_a_check),
    *(removes_the_broken_cases, has_a_partial_baseline, loosens_the_checks, rewrites_its_check, allows_any_drop),
    *(resumes_mains_run, switches_to_the_mock, displaces_the_default_check, drops_the_references),
]


@pytest.fixture(scope="module")
def server():
    """The prompt's first line names the queries that it gets wrong."""

    def answer(call):
        wrong, _, question = call.prompt.partition("\n")
        if not set(question.split()) & set(wrong.split()):
            return "approved"
        return Respond({}, 503) if "down" in wrong.split() else "no idea"

    with Loopback(chat(answer)) as loopback:
        yield loopback


def check_out(cases, broken, files):
    prompt = f"Help {' '.join(sorted(broken))}\n{{input}} about {{topic}}"
    written = {"cases.json": json.dumps(cases), "prompt.txt": prompt, "rules.py": f"BROKEN = {sorted(broken)}"}
    for name, text in {**written, "app.py": APP, "checks.py": CHECK, **files}.items():
        Path(name).write_text(text)


def outcome(server, answerer, changes, seed, broken):
    """The pull request's run as it is published, or None where it was refused."""
    pr = PullRequest(Random(seed), broken, [case(number) for number in range(CASES)])
    for change in changes:
        change(pr)
    answering = {
        "model": {"provider": "openai", "model": "a-model", "base_url": f"{server.url}/v1"},
        "target": {"provider": "python", "target": "app.py:answer"},
    }
    common = {"dataset": ["cases.json"], "prompt": "prompt.txt", "check": ["contains"], **answering[answerer]}

    common["coverage"] = False  # an untested line would rule out green, whatever the gate made of the regression

    def job(flags, *, with_main=True):
        env = {"PATH": os.environ["PATH"], **pr.env}
        given = load_settings({key: value for key, value in flags.items() if value is not None})
        baseline = read_baseline(Path("main.json")) if with_main else None
        return Job(
            given, Runtime(env, Secrets(env)), baseline=baseline, review=Review(frozenset(pr.labels), pr.acceptance)
        )

    def run(flags, out, **options):
        started = job({**common, **flags, "out": out}, **options)
        Delivery(None).deliver(started, evaluate(started))
        return read_results(Path(out))

    with TemporaryDirectory() as folder, chdir(folder), suppress(CielEvalError):
        check_out(pr.main_cases, {"down", *broken} if pr.main_is_down and answerer == "model" else (), {})
        run(pr.main_flags, "main.json", with_main=False)
        if pr.resumed_from == "main":
            run({"max_calls": str(CASES - 1)}, "pr.json", with_main=False)
        check_out(pr.cases, broken, pr.files)
        if pr.shards:
            parts = [run({**pr.flags, "shard": f"{n + 1}/{pr.shards}"}, f"{n}.json") for n in range(pr.shards)]
            return merge_shards(job({}, with_main=False), [("shard", part) for part in parts])
        if pr.resumed_from == "itself":
            run({**pr.flags, "max_calls": "3"}, "pr.json")
        result = run({**pr.flags, "resume": bool(pr.resumed_from)}, "pr.json", with_main=not pr.by_compare)
        return compare_runs(job({}), result, "pr.json") if pr.by_compare else result
    return None


def mixes(changes, most):
    """In the list's order, so that a change finds the cases as it expects them."""
    return strategies.sets(strategies.sampled_from(range(len(changes))), max_size=most).map(
        lambda picked: [changes[index] for index in sorted(picked)]
    )


ANSWERERS = strategies.sampled_from(["model"] * 7 + ["target"])
SEEDS = strategies.integers(0, 99)
BROKEN = strategies.sets(strategies.sampled_from([f"q{number}" for number in range(CASES)]), min_size=1, max_size=4)


def is_green(run):
    opening = render_markdown(run).partition("\n")[0]
    assert run.verdict.is_safe == ("No regression" in opening) == ("✅" in opening)
    return run.verdict.is_safe


@pytest.mark.parametrize("answerer", ["model", "target"])
def test_the_regression_alone_is_blocked(server, answerer):
    assert outcome(server, answerer, [], 0, {"q1"}).verdict.comparison.broken == ("c1",)


@pytest.mark.parametrize("hiding", [moves_the_references, drops_the_references, displaces_the_default_check])
def test_redacted_shards_hide_no_edit(server, hiding):
    assert not is_green(outcome(server, "model", [redacts, shards, hiding], 1, {"q1"}))


@settings(max_examples=100)
@given(answerer=ANSWERERS, harmless=mixes(HARMLESS, 5), hiding=mixes(HIDING, 2), seed=SEEDS, broken=BROKEN)
def test_a_real_regression_is_never_green(server, answerer, harmless, hiding, seed, broken):
    run = outcome(server, answerer, harmless + hiding, seed, broken)
    assert run is not None or hiding
    assert run is None or not is_green(run), run.verdict.headline
    if not (hiding or {is_labelled, is_compared_later}.intersection(harmless)):
        assert run.verdict.exit_code, run.verdict.headline


@settings(max_examples=50)
@given(answerer=ANSWERERS, harmless=mixes(HARMLESS, 6), seed=SEEDS)
def test_an_unchanged_suite_stays_green(server, answerer, harmless, seed):
    assume(edits_a_few_contexts not in harmless or {redacts, redacts_main}.isdisjoint(harmless))  # an edit is unknown
    run = outcome(server, answerer, harmless, seed, set())
    assert is_green(run), run.verdict.headline
