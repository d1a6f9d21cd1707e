"""A Python target in its own process."""

import json
import re
import subprocess
import sys

import pytest

from ciel_eval import UsageError
from tests.support.usercode import ends, pid_in

TOKEN = "ghs_0123456789abcdef"


@pytest.fixture
def outcomes(ask):
    """`outcomes(source, queries)` gives each answer, or the kind of its error and the error."""

    def outcomes(source, queries="q", target="app.py:f", file="app.py", **settings):
        ask.write(file, source)
        results = ask.all(map(str, queries), provider="python", target=target, capture=False, **settings)
        return [f"{result.error_kind}: {result.error}" if result.error else result.response for result in results]

    return outcomes


def test_the_module_is_imported_once_and_called_concurrently(outcomes):
    source = """
        import threading
        everyone = threading.Barrier(8)
        def f(number):
            everyone.wait(30)
            return int(number) * 2
    """
    assert outcomes(source, range(8)) == [str(number * 2) for number in range(8)]


def test_coroutines_run_together_on_one_loop(outcomes):
    source = """
        import asyncio
        everyone = asyncio.Barrier(5)
        async def f(_):
            await everyone.wait()
            return id(asyncio.get_running_loop())
    """
    (loop,) = set(outcomes(source, range(5)))
    assert loop.isdigit()


def test_one_call_at_a_time_runs_on_the_thread_that_imported_the_module(outcomes):
    source = """
        import os, sqlite3
        os.mkdir("imported-once")
        database = sqlite3.connect(":memory:")
        def f(number):
            return database.execute("select ?", [number]).fetchone()[0]
    """
    assert outcomes(source, range(200), concurrency=1) == list(map(str, range(200)))


@pytest.mark.parametrize("work", ["database.execute('select 1')", "signal.signal(signal.SIGALRM, signal.SIG_IGN)"])
def test_code_that_is_bound_to_one_thread_is_given_it(outcomes, work):
    source = f"""
        import signal, sqlite3
        database, calls = sqlite3.connect(":memory:"), []
        def f(number):
            calls.append(number)
            {work}
            return calls.count(number)
    """
    assert outcomes(source, range(5)) == ["1"] * 5


def test_an_async_object_that_meets_a_second_loop_is_told_the_cure(outcomes):
    source = """
        import asyncio
        ready = asyncio.Event()
        async def wait():
            ready.clear()
            asyncio.get_running_loop().call_soon(ready.set)
            return await ready.wait()
        def f(_):
            return asyncio.run(wait())
    """
    answers = outcomes(source, range(4))
    assert "true" in answers
    assert any(re.match("case: make the function async, .*different event loop", answer) for answer in answers)


def test_a_frameworks_run_sync_shares_one_loop_between_threads(ask, outcomes):
    stand_in = "import asyncio\ndef run_sync(run): return asyncio.get_event_loop().run_until_complete(run)"
    ask.write("pydantic_ai.py", stand_in)
    source = """
        import asyncio, pydantic_ai
        everyone = asyncio.Barrier(5)
        def f(_): return pydantic_ai.run_sync(everyone.wait())
    """
    assert sorted(outcomes(source, range(5))) == list("01234")


def test_prints_reach_neither_the_log_nor_the_protocol(ask, outcomes, capfd):
    ask.write("site/sitecustomize.py", "print('hello', end='', flush=True)")
    source = """
        import os, sys
        print("::error::at import")
        def f(text):
            print('{"id": 1, "value": "forged"}', "東京" * 100_000)
            os.system("echo ::error::from a child")
            return text + sys.stdin.read()
    """
    assert outcomes(source, ["é\né"], env={"PYTHONPATH": "site"}) == ["é\né"]
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("kind", ["def", "async def"])
def test_an_exception_or_an_exit_costs_one_call(outcomes, kind):
    source = f"""
        {kind} f(code):
            exec(code)
            return "fine"
    """
    *failures, last = outcomes(source, ["raise SystemExit(4)", "raise KeyboardInterrupt", "1 / 0", "pass"])
    errors = ("SystemExit: 4", "KeyboardInterrupt", "ZeroDivisionError: division by zero")
    assert failures == [f"case: app.py:3: {error}" for error in errors]
    assert last == "fine"


BYSTANDERS = """
    import asyncio, fcntl, os, pathlib, re, signal, time
    index = open("index", "w")
    fcntl.flock(index, fcntl.LOCK_EX | fcntl.LOCK_NB)  # a second worker could not start
    def everyone_arrived(query):
        pathlib.Path(f"arrived-{query}").touch()
        return len(list(pathlib.Path().glob("arrived-*"))) == 3
    def guilty(act):
        pathlib.Path("acted").touch()
        eval(act)
    def f(query):
        while not everyone_arrived(query):
            time.sleep(0.01)
        if query == "guilty":
            guilty(os.environ["ACT"])
        while not pathlib.Path("acted").exists():
            time.sleep(0.01)
        time.sleep(0.1)
        return query
    async def g(query):
        while not everyone_arrived(query):
            await asyncio.sleep(0.01)
        if query == "guilty":
            guilty(os.environ["ACT"])
        await asyncio.sleep(0.1)
        return query
"""


@pytest.mark.parametrize(
    ("name", "act", "message"),
    [
        ("f", "print('out of memory') or os._exit(7)", "Python exited with code 7: out of memory"),
        ("f", "os.kill(os.getpid(), signal.SIGKILL)", "Python was killed by signal 9"),
        ("f", "time.sleep(600)", "timed out"),
        ("f", "re.match('(a+)+$', 'a' * 99 + 'b')", "timed out"),
        ("g", "time.sleep(600)", "timed out"),
    ],
    ids=["exit", "signal", "sleep", "holds the interpreter", "blocks the loop"],
)
def test_a_crash_or_a_hang_costs_only_the_guilty_call(outcomes, name, act, message):
    first, guilty, last = outcomes(
        BYSTANDERS, ["first", "guilty", "last"], f"app.py:{name}", env={"ACT": act}, timeout=1
    )
    assert (first, last) == ("first", "last")
    assert guilty.startswith(f"case: {message}")


def test_a_deadline_that_passes_before_the_wait_begins_still_ends_it(outcomes):
    answers = outcomes("import time\ndef f(_): time.sleep(600)", range(5), timeout=1e-7)
    assert all(answer.startswith("case: timed out") for answer in answers)


HANGS_WITH_A_CHILD = """
    import os, pathlib, re, subprocess
    def f(_):
        pathlib.Path("child").write_text(str(subprocess.Popen(["sleep", "600"]).pid))
        pathlib.Path("worker").write_text(str(os.getpid()))
        re.match("(a+)+$", "a" * 99 + "b")
"""


def test_a_run_that_stops_ends_calls_under_way_and_their_processes(outcomes, tmp_path):
    source = """
        import os, pathlib, subprocess, time
        def f(query):
            if query == "hang":
                pathlib.Path("child").write_text(str(subprocess.Popen(["sleep", "600"]).pid))
                pathlib.Path("worker").write_text(str(os.getpid()))
                time.sleep(600)
            while not os.path.exists("worker"):
                time.sleep(0.01)
            return os.environ["OPENAI_API_KEY"]
    """
    assert outcomes(source, ["hang", "stop"])[0].startswith("skipped")
    assert ends(pid_in(tmp_path / "worker")) and ends(pid_in(tmp_path / "child"))


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere a frozen worker cannot notice")
def test_the_worker_and_its_children_die_when_we_are_killed(ask, workspace, tmp_path):
    ask.write("app.py", HANGS_WITH_A_CHILD)
    workspace.write("cases.json", [{"query": "q", "expected": "q"}])
    with workspace.start("run", "--dataset", "cases.json", "--target", "app.py:f") as parent:
        worker = pid_in(tmp_path / "worker")
        parent.kill()
    assert ends(worker) and ends(pid_in(tmp_path / "child"))


def test_exit_handlers_run_and_no_bytecode_is_left(outcomes, tmp_path):
    outcomes("import atexit, os\natexit.register(os.mkdir, 'flushed')\nf = str")
    assert (tmp_path / "flushed").exists() and not (tmp_path / "__pycache__").exists()


@pytest.mark.parametrize(
    ("target", "file", "imports"),
    [
        ("bot/app.py:f", "bot/app.py", "from shapes import WORD"),
        ("bot/my-app.py:f", "bot/my-app.py", "from bot.shapes import WORD"),
        ("bot/queue.py:f", "bot/queue.py", "from shapes import WORD"),
        ("bot.app:f", "bot/app.py", "from .shapes import WORD"),
        ("src/pkg/app.py:f", "src/pkg/app.py", "from .shapes import WORD"),
        ("src/pkg/app.py:f", "src/pkg/app.py", "from shapes import WORD"),
        ("pkg.app:f.__call__", "src/pkg/app.py", "from pkg.shapes import WORD"),
    ],
)
def test_the_function_imports_its_neighbours(ask, outcomes, target, file, imports):
    ask.write("src/pkg/__init__.py", "")
    for neighbour in ("bot/shapes.py", "src/pkg/shapes.py"):
        ask.write(neighbour, "WORD = 'found'")
    assert outcomes(f"{imports}\ndef f(_): return WORD", "q", target, file) == ["found"]


@pytest.mark.parametrize(
    ("source", "target", "message"),
    [
        ("", "app.py", "write FILE.py:NAME"),
        ("", "nowhere.py:f", "nowhere.py.* does not exist"),
        ("", "nowhere:f", "No module named 'nowhere'"),
        ("", "app.py:f", "has no attribute 'f'"),
        ("f = 4", "app.py:f", "neither a function nor an object with arun"),
        ("def f(:", "app.py:f", r"SyntaxError: .*app.py, line 1"),
        ("\nimport absent_package", "app.py:f", r"app.py:2: .*'absent_package'; install it, .* --python"),
        ("raise SystemExit('no\\nkey')", "app.py:f", "SystemExit: no key"),
        ("import os; os._exit(3)", "app.py:f", "exited with code 3"),
    ],
)
def test_a_function_that_cannot_be_imported_is_a_usage_error(outcomes, source, target, message):
    with pytest.raises(UsageError, match=message):
        outcomes(source, "q", target)


def test_another_interpreter_needs_none_of_our_packages(outcomes, tmp_path):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "theirs"], check=True)
    source = "from importlib.util import find_spec\ndef f(name): return find_spec(name) is not None"
    found = outcomes(source, ["json", "ciel_eval", "yaml", "worker"], python=str(tmp_path / "theirs/bin/python"))
    assert found == ["true", "false", "false", "false"]
    with pytest.raises(UsageError, match="--python: cannot run 'no-such-python'"):
        outcomes(source, python="no-such-python")


def test_an_error_shows_no_secret(outcomes):
    source = "import os\ndef f(name): return {}[os.environ[name]]"
    assert outcomes(source, ["A_KEY"], env={"A_KEY": "sk-0123456789"}) == ["case: app.py:2: KeyError: '***'"]


def test_tokens_are_withheld_under_any_name(outcomes):
    kept = {"PATH": "/x/bin", "OPENAI_API_KEY": "sk-1", "GITHUB_SHA": "abc", "EMPTY": "", "MODEL": "a-large-model"}
    files = {f"GITHUB_{name}": "/runner/file" for name in ("OUTPUT", "ENV", "PATH", "STATE", "STEP_SUMMARY")}
    tokens = {"GITHUB_TOKEN": TOKEN, "GH_TOKEN": "x", "ACTIONS_RUNTIME_TOKEN": "eyJ.runtime", "INPUT_GITHUB-TOKEN": ""}
    copies = {"REMOTE": f"https://x:{TOKEN}@example.test", "SHORT": "x", "OTHER": "eyJ.runtime"}
    env = {**kept, **files, **tokens, **copies, "INPUT_MODEL": "a-large-model"}
    (names,) = outcomes("import os\ndef f(_): return list(os.environ)", env=env)
    assert env.keys() & json.loads(names) == kept.keys()


@pytest.mark.parametrize("target", ["src/pkg/app.py:f", "pkg.app:f"])
def test_the_digest_follows_the_file_and_not_its_line_endings(ask, outcomes, target):
    digests = []
    for source in ("f = str\n", "f = str\r\n", "f = repr\n"):
        outcomes(source, "q", target, "src/pkg/app.py")
        digests.append(ask.file["setup"]["answering"])
    assert digests[0] == digests[1] != digests[2]


@pytest.mark.parametrize("parameters", ["answer, /, expcted", "answer, expcted, /", "answer, /, *, expcted"])
def test_a_misspelt_parameter_is_found_beside_positional_only_ones(ask, parameters):
    case, settings = {"query": "q", "expected": "b"}, {"mock_response": "a", "check": "python:check.py:f"}
    ask.write("check.py", f"def f({parameters}): pass")
    with pytest.raises(UsageError, match="needs 'expcted'"):
        ask(case, **settings)
    ask.write("check.py", f"def f({parameters.replace('expcted', 'expected')}): return answer + expected == 'ab'")
    assert ask(case, **settings).passed


def test_prints_are_shown_on_request_with_secrets_masked(workspace):
    workspace.write("app.py", "import os\ndef f(query): print('key', os.environ['API_KEY'])")
    workspace.write("cases.json", [{"query": "q", "expected": "q"}])
    flags = ("--dataset", "cases.json", "--target", "app.py:f", "--verbose")
    assert "key ***" in workspace.run("run", *flags, env={"API_KEY": "sk-0123456789"}).output


def test_half_a_surrogate_pair_in_an_answer_loses_nothing_else(outcomes):
    [answer] = outcomes("def f(_): return 'é\\n\\ud800 end'")
    assert answer.startswith("é\n") and answer.endswith(" end")
