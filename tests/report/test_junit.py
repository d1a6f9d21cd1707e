from hypothesis import given
from junitparser import JUnitXml

from ciel_eval.core.text import printable
from ciel_eval.core.verdict import Reason
from ciel_eval.report.junit import render_junit
from tests.support.builders import answer, errored, result
from tests.support.reported import alone, compared, fallen_score, flipped, many_broken, markup, saying


def read(run):
    [suite] = JUnitXml.fromstring(render_junit(run).encode())
    return suite


def outcomes(run):
    return {case.name: type(case.result[0]).__name__ if case.result else "Passed" for case in read(run)}


def test_a_failing_run_shows_each_case_and_counts_them():
    results = [result("a", answer(True, latency_ms=1500)), result("b", False), result("c", errored())]
    run = alone(results, failures=(Reason("limit", ("b", "c")),))
    assert outcomes(run) == {"a": "Passed", "b": "Failure", "c": "Error", "verdict": "Failure"}
    suite = read(run)
    assert (suite.name, suite.tests, suite.failures, suite.errors, suite.skipped) == ("faq", 4, 2, 1, 0)
    assert next(iter(suite)).time == 1.5


def test_a_failure_tells_the_cases_story():
    [failure] = next(iter(read(many_broken(1, "Sydney")))).result
    assert (failure.type, failure.message) == ("broken", "exact_match – the answer differs from the reference")
    assert failure.text.startswith("Query: question case-0\nExpected: right\nBefore: right\nNow: Sydney\n")


def test_a_passing_gate_has_no_failure_and_shows_known_failures_as_skipped():
    run = alone([result("a", True), result("b", False), result("c", errored("HTTP 503"))], "pass")
    assert outcomes(run) == {"a": "Passed", "b": "Skipped", "c": "Skipped"}
    assert list(read(run))[2].result[0].message == "Does not block (errored): error: HTTP 503"


def test_a_blocked_change_is_not_blamed_for_old_or_flaky_failures():
    run = compared([flipped("a"), flipped("b"), flipped("c")], broken=("a",), flaky=("b",), still_failing=("c",))
    assert outcomes(run) == {"a": "Failure", "b": "Skipped", "c": "Skipped", "verdict": "Failure"}


def test_old_failures_count_under_a_pass_rate_limit_that_they_broke():
    results = [result("a", False, tags=("legal",)), result("b", False)]
    run = compared(results, still_failing=("a", "b"), verdict={"failures": (Reason("limit", ("a",)),)})
    assert outcomes(run) == {"a": "Failure", "b": "Skipped", "verdict": "Failure"}


def test_a_case_that_passes_with_a_fallen_score_is_a_failure_when_that_blocks():
    run = fallen_score()
    assert outcomes(run) == {"a": "Failure", "verdict": "Failure"}
    assert "rubric 0.950 → 0.700" in next(iter(read(run))).result[0].text


def test_a_failed_limit_shows_when_every_case_passes():
    run = alone([result("a", True)], reasons=("latency_p95 is 900 ms, above 500 ms.",))
    assert outcomes(run) == {"a": "Passed", "verdict": "Failure"}
    assert "above 500 ms" in list(read(run))[-1].result[0].text


def test_a_run_that_could_not_evaluate_is_an_error():
    assert outcomes(alone([], "error")) == {"verdict": "Error"}


@given(text=markup)
def test_it_is_valid_xml_whatever_the_text(text):
    assert len(list(read(saying(text, retrieved=True)))) == 10


def test_every_character_survives_or_is_replaced():
    for start in range(0, 0x11000, 4000):
        text = "".join(map(chr, range(start, start + 4000)))
        run = alone([], reasons=(text,))
        assert printable(text) in list(read(run))[-1].result[0].text
