"""A real run of each kind of suite, in Chromium at a desktop's and a phone's width."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from playwright.sync_api import expect

from tests.support import suites
from tests.support.loopback import chat
from tests.support.reported import FILES, Reports

pytestmark = pytest.mark.real

ROOT = Path(__file__).parents[2]
COMPARE = ("regression", "--baseline", "main.json")


@pytest.fixture
def pages(show, workspace):
    return lambda: [show(workspace.path / "page.html", width=width) for width in (1200, 375)]


def field(page, label):
    return page.locator(f".case[open] dt:text-is('{label}') + dd")


def test_an_applications_request_differs_by_the_lines_that_changed(workspace, pages):
    shutil.copytree(ROOT / "examples/shop", workspace.path, dirs_exist_ok=True)
    suites.commit_as_main(workspace)
    subprocess.run(["git", "apply", "friendlier.patch"], cwd=workspace.path, check=True)
    command = [sys.executable, "stand_in_model.py", "ciel-eval", "regression", "--baseline", "git:main", *FILES]
    assert subprocess.run(command, cwd=workspace.path, env=workspace.env, check=False).returncode == 1
    for page in pages():
        expect(page.locator(".cause code").last).to_have_text("app.py:15")
        removed, added = field(page, "Request").locator("del, ins").all_text_contents()[-2:]
        assert removed.startswith("- system: Our policy: Orders") and added == "+ system: Our policy: {POLICY}"
    assert "+ system: Our policy: {POLICY}" in workspace.run("show", "returns").stdout


def test_a_failed_test_shows_its_whole_name_and_its_message(workspace, serve, pages):
    suites.use_model(workspace, serve(suites.shop_model))
    prompt_file = suites.write_suite(workspace, "pytest")
    workspace.run("run", "--deterministic", "--out", "main.json", expect=0)
    suites.spoil(workspace, prompt_file)
    Reports(workspace, *COMPARE, "--deterministic", expect=1)
    for page in pages():
        expect(page.locator(".case[open] > summary")).to_contain_text("AssertionError")
        expect(field(page, "Result")).to_contain_text("I cannot say <b>that</b>")
        expect(field(page, "Result")).not_to_contain_text("failed")
        expect(field(page, "Request")).to_contain_text(suites.BAD_LINE)
        assert page.locator(".case > summary code").last.evaluate("name => name.scrollWidth <= name.clientWidth")


def test_untested_lines_follow_the_verdict_and_can_be_read(workspace, model, pages):
    line = "Never swear, even when the customer does so first and keeps on doing it."
    workspace.write("cases.json", [{"query": "Hello", "expected": "hello"}])
    flags = ("--dataset", "cases.json", "--system", "system.txt", *model(lambda call: "hello").flags)
    workspace.write("system.txt", "Be polite.\n")
    workspace.run("run", *flags, "--out", "main.json", expect=0)
    workspace.write("system.txt", f"Be polite.\n{line}\n")
    Reports(workspace, *COMPARE, *flags, expect=0)
    for page in pages():
        box = page.locator("#coverage td", has_text=line).bounding_box()
        assert box["width"] > 280 and box["y"] < page.locator("#cases").bounding_box()["y"]


def test_a_case_shows_its_picture(workspace, model, pages):
    shutil.copytree(ROOT / "examples/pictures", workspace.path, dirs_exist_ok=True)
    server = model(lambda call: "It is red or blue.")
    workspace.run("run", *server.flags, "--deterministic", "--out", "main.json", expect=0)
    server.handle = chat(lambda call: "It is red.")
    Reports(workspace, *COMPARE, *server.flags, "--deterministic", expect=1)
    for page in pages():
        picture = field(page, "Attached").get_by_alt_text("squares/2.png")
        expect(picture).to_be_visible()
        assert picture.evaluate("picture => picture.decode().then(() => picture.naturalWidth)") > 0


def test_a_workspaces_files_stand_beside_the_baselines(workspace, pages):
    stand_in = (ROOT / "tests/skills/stand_in.py").read_text()
    workspace.write("bin/claude", f"#!{sys.executable} -IS\n{stand_in}").chmod(0o755)
    workspace.env["PATH"] = f"{workspace.path / 'bin'}{os.pathsep}{workspace.env['PATH']}"
    workspace.env["ANTHROPIC_API_KEY"] = "a-dummy-key-for-the-agent"
    query = "load notes\nsh tail -1 .claude/skills/notes/SKILL.md > note.md"
    workspace.write("cases.json", [{"query": query, "checks": [{"contains": "Ada", "file": "note.md"}]}])
    workspace.write("ciel-eval.yaml", {"provider": "claude-code", "skill": "notes", "dataset": "cases.json"})
    skill = "---\nname: notes\ndescription: Takes notes.\n---\nSign as {}.\n"
    workspace.write("notes/SKILL.md", skill.format("Ada"))
    workspace.run("run", "--deterministic", "--no-capture", "--out", "main.json", expect=0)
    workspace.write("notes/SKILL.md", skill.format("Bob"))
    Reports(workspace, *COMPARE, "--deterministic", "--no-capture", expect=1)
    for page in pages():
        cards = [card.split() for card in field(page, "Workspace").locator(".answer").all_inner_texts()]
        assert list(map(" ".join, cards)) == ["Before added note.md +Sign as Ada.", "Now added note.md +Sign as Bob."]
