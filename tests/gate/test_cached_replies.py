"""An application that answers from its own cache has not put the change to a model."""

from tests.capture.conftest import app  # noqa: F401 - a fixture

CACHED = """
import pathlib

def answer(prompt):
    file = pathlib.Path(prompt + ".txt")
    if not file.exists():
        file.write_text(ask(prompt, system={system!r}))
    return file.read_text()
"""


def test_cases_that_asked_a_model_on_main_and_now_ask_none_are_not_green(app):  # noqa: F811
    app.write(CACHED.format(system="Be brief."))
    app.main("--repeats", 2)
    app.write(CACHED.format(system="Guess."))
    (app.workspace.path / "Peru.txt").unlink()
    concerns = app.change("--deterministic", "--max-drop", "50%")["decision"]["concerns"]
    assert [reason["cases"] for reason in concerns if reason["rule"] == "asked_no_model"] == [["France", "Italy"]]
