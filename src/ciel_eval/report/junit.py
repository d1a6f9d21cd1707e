"""JUnit XML, as GitLab and Jenkins read it. It holds a failure or an error exactly when the gate said no."""

from collections import Counter
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from ciel_eval.core.run import Run
from ciel_eval.core.text import one_line, printable
from ciel_eval.report.case_view import CaseView
from ciel_eval.report.cases import case_views
from ciel_eval.report.changes import causes
from ciel_eval.report.coverage import untested_in_plain_text
from ciel_eval.report.overview import changes, details, moment, notes, reasons, verdict_of
from ciel_eval.report.view import view_of

_TEXT = 5000
_COUNTS = {"failures": "failure", "errors": "error", "skipped": "skipped"}


def render_junit(run: Run) -> str:
    verdict = verdict_of(run)
    name = one_line(run.suite)
    suite = Element("testsuite", name=name, timestamp=moment(run.started_at, "%Y-%m-%dT%H:%M:%S"))
    properties = SubElement(suite, "properties")
    for label, value in [("Verdict", verdict.status), *details(run)]:
        SubElement(properties, "property", name=label, value=one_line(value))

    views, blocking = case_views(run), verdict.blocking_cases
    suite.extend([_test_case(run, views[one.case.id], blocks=one.case.id in blocking) for one in run.results])
    summary = [verdict.headline, *reasons(run), *causes(run), *untested_in_plain_text(run)]
    if verdict.exit_code:  # a limit on latency or cost can fail with every case passing
        gate = SubElement(suite, "testcase", classname=f"{name}.gate", name="verdict", time="0")
        outcome = SubElement(gate, "error" if verdict.status == "error" else "failure", type="gate")
        outcome.set("message", one_line(verdict.headline))
        outcome.text = _lines(summary)
    SubElement(suite, "system-out").text = _lines([*summary, *changes(run), *notes(run)])

    tests = suite.findall("testcase")
    outcomes = Counter(child.tag for test in tests for child in test)
    totals = {"tests": str(len(tests)), **{key: str(outcomes[tag]) for key, tag in _COUNTS.items()}}
    totals["time"] = f"{run.duration_s:.3f}"
    suite.attrib.update(totals)
    root = Element("testsuites", totals, name="ciel-eval")
    root.append(suite)
    indent(root)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{tostring(root, encoding="unicode")}\n'


def _test_case(run: Run, view: CaseView, *, blocks: bool) -> Element:
    case, answer, status = view.case, view.answer, next(iter(view.statuses), "failing")
    seconds = (answer.reply.latency_ms or 0) / 1000
    test = Element("testcase", classname=one_line(run.suite), name=one_line(case.id), time=f"{seconds:.3f}")
    if case.location:
        test.set("file", one_line(case.location.file))
    if untested := view_of(run).untested(view.result):
        SubElement(test, "skipped", message=f"Not tested: {untested}")
    if view.passed and not blocks:
        return test
    message = "; ".join(view.why) or view.evidence or "did not pass"
    story = _lines([f"{label}: {text}" if label else f"       {text}" for label, text in view.labelled_lines(_TEXT)])
    if blocks:
        tag = "failure" if answer.error is None else "error"
        SubElement(test, tag, type=status, message=one_line(message)).text = story
    else:
        SubElement(test, "skipped", message=one_line(f"Does not block ({status}): {message}"))
        SubElement(test, "system-out").text = story
    return test


def _lines(lines: list[str]) -> str:
    """Join the lines, with only the characters that XML 1.0 allows."""
    return "\n".join(printable(line) for line in lines)
