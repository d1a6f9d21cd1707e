import os
import subprocess

import pytest

RUN = ["run", "--dataset=cases.json", "--model=mock/echo", "--check=contains:Hi"]


@pytest.fixture
def suite(workspace):
    workspace.write("cases.json", [{"query": "Hi"}])
    return workspace


def test_a_write_that_fails_midway_leaves_the_old_file_and_no_litter(suite):
    suite.run(*RUN, "--out=out/results.json", expect=0)
    old = suite.read("out/results.json")
    script = "ulimit -f 1; ciel-eval compare out/results.json out/results.json --out out/copy.json"
    suite.write("out/copy.json", old)
    done = subprocess.run(["sh", "-c", script], cwd=suite.path, env=suite.env, capture_output=True, text=True)
    assert done.returncode == 3 and "copy.json: cannot write" in done.stderr
    assert {file.name: file.read_text() for file in suite.path.glob("out/*")} == {"results.json": old, "copy.json": old}


def test_a_link_is_written_through(suite):
    (suite.path / "latest.md").symlink_to("runs/1.md")
    suite.run(*RUN, "--markdown=latest.md", expect=0)
    assert (suite.path / "latest.md").is_symlink() and suite.read("runs/1.md")


def test_text_saved_on_windows_reads_the_same(suite):
    suite.write("prompt.txt", b"\xef\xbb\xbfone\r\n{{ query }}")
    suite.run(*RUN, "--prompt=prompt.txt", expect=0)
    assert suite.json()["setup"]["prompt"] == "one\n{{ query }}"


def test_other_bytes_name_their_line_and_a_large_file_its_limit(suite):
    prompt = suite.write("prompt.txt", "one\nañejo".encode("cp1252"))
    said = suite.run(*RUN, "--prompt=prompt.txt", expect=2).stderr
    assert "prompt.txt:2" in said and "UTF-8" in said
    os.truncate(prompt, 17 * 2**20)
    assert "16 MB" in suite.run(*RUN, "--prompt=prompt.txt", expect=2).stderr


@pytest.mark.parametrize("encoding", ["utf-9", "rot13"])
def test_what_is_no_text_encoding_is_refused_by_name(workspace, encoding):
    workspace.write("cases.csv", "query")
    said = workspace.run("validate", "--dataset=cases.csv", f"--encoding={encoding}", expect=2).stderr
    assert f"--encoding: '{encoding}'" in said
