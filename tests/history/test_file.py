"""What a history file may hold, and what recording and compacting do to it."""

import json
from codecs import BOM_UTF8

import pytest

from tests.support.past_runs import course_line, jsonl, line

FILE = ("--history", "history.jsonl")
# Released: this line must open for ever.
FORMAT_1 = (
    b'{"format":1,"run_id":"r1","suite":"faq","mode":"redteam","timestamp":"2026-03-01T00:00:00.000+00:00",'
    b'"version_label":"v2","commit":"abc","branch":"main","url":"https://ci.example.com/1","model":"mock",'
    b'"verdict":"fail","cases":4,"duration_s":1.5,"metrics":{"pass_rate":0.5},"limits":[{"metric":"pass_rate",'
    b'"kind":"min","bound":0.8,"value":0.5,"held":false,"tag":null}],"flaky":["a"],"broken":["b"],"failing":["b","c"],'
    b'"problems":["min:pass_rate:0.8"],"alerted":{"slack":["min:pass_rate:0.8"]}}'
)
UNREADABLE = [b'{"format":1,"run_id":"to', b'{"format":2,"runs":[]}', b"\xff\xfe\x00 junk", b"[1]"]


def read(workspace, content=None):
    """The runs as `history --json` prints them, and its warnings."""
    if content is not None:
        workspace.write("history.jsonl", content)
    done = workspace.run("history", *FILE, "--json", expect=0)
    return json.loads(done.stdout)["runs"], [text for text in done.stderr.splitlines() if "skipped" in text]


def record(workspace):
    workspace.write("faq.json", [{"query": "Hello", "expected": "hello"}])
    workspace.run("run", "--dataset", "faq.json", "--mock-response", "hello", *FILE, expect=0)


def test_a_format_1_line_opens_whole_also_with_the_fields_and_limits_of_a_later_version(workspace):
    released = json.loads(FORMAT_1)
    later = released | {"region": {"name": "eu"}}
    limits = [*released["limits"], {"metric": "cost", "kind": "budget", "bound": "monthly"}]
    assert read(workspace, jsonl(FORMAT_1, later | {"limits": limits})) == ([released, later], [])


def test_both_shapes_of_the_course_open_under_our_names(workspace):
    (full, short), _ = read(workspace, "\n".join(course_line(5, 0.88, short=short) for short in (False, True)))
    metrics = {"pass_rate": 0.88, "accuracy": 0.88, "format": 1.0, "judged_faithfulness": 0.9, "latency_p50": 410.0}
    metrics |= {"latency_p95": 950.5, "latency_mean": 480.0, "tokens": 5200, "cost": 0.0031}
    for run in (full, short):
        assert run["metrics"] == metrics | {"cost_per_request": 0.000031}
        assert (run["suite"], run["cases"], run["duration_s"]) == ("clasificador", 100, 12.5)
        assert run["timestamp"].startswith("2026-01-05T09:30")
    assert (full["run_id"], full["version_label"], full["failing"]) == ("run_5", "v1.2", ["7"])
    assert full["metadata"] == {"modelo": "m"}


def test_a_metric_that_is_no_number_is_unknown(workspace):
    unknown = ["NaN", "null", "1e999", '"n/a"', "true"]
    lines = (course_line(1, 0.9).replace('"faithfulness": 0.9', f'"faithfulness": {value}') for value in unknown)
    runs, _ = read(workspace, "\n".join(lines))
    assert [(run["metrics"]["pass_rate"], "judged_faithfulness" in run["metrics"]) for run in runs] == [
        (0.9, False)
    ] * 5


def test_any_value_in_any_field_opens_as_strict_json_or_is_skipped(workspace):
    plain = [None, True, 0, -1, 10**400, 0.5, 1e308, float("nan"), float("inf"), "", "x", "\ud800", [], {}]
    values = [*plain, *([value] for value in plain), *({"x": value} for value in plain)]
    whole = (json.loads(FORMAT_1), json.loads(course_line(1, 0.9)))
    lines = [run | {key: value} for run in whole for key in run for value in values]
    runs, warnings = read(workspace, jsonl(*lines))
    assert runs and len(warnings) == 4 and f"{len(lines) - len(runs) - 3:,} more" in warnings[-1]
    strict = "\n".join(json.dumps(run, allow_nan=False) for run in runs)
    assert read(workspace, strict) == (runs, [])


@pytest.mark.parametrize(("start", "between", "end"), [(b"", b"\n", b""), (BOM_UTF8, b"\r\n" + BOM_UTF8, b"\r\n\r\n")])
def test_the_courses_file_is_appended_to_as_it_was_saved(workspace, start, between, end):
    saved = start + course_line(1, 0.88).encode() + between + course_line(2, 0.9, short=True).encode() + end
    path = workspace.write("history.jsonl", saved)
    record(workspace)
    runs, warnings = read(workspace)
    assert ([run["metrics"]["pass_rate"] for run in runs], warnings) == ([0.88, 0.9, 1], [])
    assert path.read_bytes().startswith(saved)


def test_a_torn_line_warns_and_hides_no_later_run_even_as_the_only_line(workspace):
    workspace.write("history.jsonl", FORMAT_1[:30])
    record(workspace)
    [run], [warning] = read(workspace)
    assert "history.jsonl:1" in warning
    assert run.keys() - {"unused"} == json.loads(FORMAT_1).keys()


@pytest.mark.parametrize(
    "content",
    [b'{"query": "hi"}\n', b'{\n "format": 1\n}\n', b'{"format":1,"results":[]}', course_line(1, 1).encode("utf-16")],
)
def test_another_kind_of_file_is_refused(workspace, content):
    workspace.write("history.jsonl", content)
    assert "not a history" in workspace.run("history", *FILE, expect=2).stderr


def test_compaction_keeps_the_last_of_each_series_every_unreadable_line_and_one_backup(workspace):
    busy = [line(night) for night in range(1, 6)]
    rare = [course_line(1, 0.9).encode() + b"\r", line(0, mode="redteam")]
    path = workspace.write("history.jsonl", before := jsonl(*rare, *UNREADABLE, *busy))
    path.chmod(0o640)
    for _ in range(2):
        workspace.run("history", "compact", *FILE, "--keep", 2, expect=0)
        files = {file.name: (file.read_bytes(), file.stat().st_mode & 0o777) for file in workspace.path.iterdir()}
        kept = jsonl(*rare, *UNREADABLE, *busy[-2:])
        assert files == {"history.jsonl": (kept, 0o640), "history.jsonl.bak": (before, 0o640)}
