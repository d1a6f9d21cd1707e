"""Several runs share one history. The store is called directly, as only a tight loop makes writers collide."""

import subprocess
import sys
from codecs import BOM_UTF8

import pytest

from ciel_eval.store.history import read_history, unite
from tests.history.test_file import UNREADABLE
from tests.support.past_runs import course_line, jsonl, line


@pytest.fixture
def path(tmp_path):
    return tmp_path / "history.jsonl"


WRITER = """
import sys
from pathlib import Path
from ciel_eval.store.history import append, compact
from ciel_eval.core.history import Entry
path, name = Path(sys.argv[1]), sys.argv[2]
print(flush=True)
sys.stdin.read()
for night in range(40):
    if name == "compactor":
        append(path, Entry(f"run-{night}", "filler", 2e9, {}))
        assert compact(path, keep=40).dropped == 1
    else:
        append(path, Entry(f"run-{night}", name, 2e9, {}, failing=("x" * 100,) * 100))
"""


def test_concurrent_writers_lose_nothing_while_another_compacts(path):
    path.write_bytes(jsonl(*[line(0, suite="filler")] * 40))
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    processes = [
        subprocess.Popen([sys.executable, "-c", WRITER, path, name], **pipes) for name in (*"abc", "compactor")
    ]
    for process in processes:
        process.stdout.readline()
    for process in processes:
        process.stdin.close()
        process.stdout.close()
    assert [process.wait() for process in processes] == [0] * 4
    history = read_history(path)
    written = [(item.suite, item.run_id) for item in history.entries if item.suite != "filler"]
    assert sorted(written) == sorted((name, f"run-{night}") for name in "abc" for night in range(40))
    assert history.warnings == []


def test_overlapping_runs_both_end_up_in_the_united_history_in_time_order():
    shared = [course_line(1, 0.9, short=True).encode(), line(0)]
    late, early = BOM_UTF8 + jsonl(*UNREADABLE, *shared, line(2)), jsonl(*shared, *UNREADABLE, line(1))[:-1]
    united = unite([late, early, b""])
    assert united == BOM_UTF8 + jsonl(*UNREADABLE, *shared, line(1), line(2))
    assert unite([united, early]) == united


def test_a_united_history_drops_its_oldest_runs_to_stay_bounded():
    rare = line(0, suite="rare")
    assert unite([jsonl(rare, *map(line, range(1, 601)))]) == jsonl(rare, *map(line, range(101, 601)))
    heavy = [line(night, failing=("x" * 2**20,)) for night in range(10)]
    assert unite([jsonl(*heavy)]) == jsonl(*heavy[3:])


WITHOUT_FCNTL = """
import sys
sys.modules["fcntl"] = None
from pathlib import Path
from ciel_eval.store.history import append, compact, read_history
path = Path(sys.argv[1])
append(path, read_history(path).entries[0])
compact(path, keep=1)
"""


def test_where_nothing_can_be_locked_runs_are_recorded_and_only_compaction_is_refused(path):
    path.write_bytes(jsonl(line(0)))
    done = subprocess.run([sys.executable, "-c", WITHOUT_FCNTL, path], capture_output=True, text=True)
    assert "cannot lock the history" in done.stderr
    assert [run.run_id for run in read_history(path).entries] == ["run-0"] * 2
