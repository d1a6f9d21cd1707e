import io
import re
import subprocess
import sys

import pytest
from hypothesis import example, given, settings

from ciel_eval.report.terminal import print_report
from tests.support.builders import errored, result
from tests.support.reported import HEADLINE, alone, many_broken, markup, saying

both_ways = pytest.mark.parametrize("rich", [False, True], ids=["plain", "rich"])
OUR_COLOURS = re.compile(r"\x1b\[[\d;]*m")  # Rich obeys FORCE_COLOR


def printed(run, rich):
    stream = io.StringIO()
    print_report(run, stream, rich=rich)
    return OUR_COLOURS.sub("", stream.getvalue()) if rich else stream.getvalue()


@both_ways
def test_it_shows_the_metrics_and_the_broken_case_and_ends_with_the_verdict(rich):
    output = printed(many_broken(1, "Sydney"), rich)
    assert re.search(r"Pass rate.*91\.5%.*90\.0%.*-1\.5 points.*worse", output)
    assert re.search(r"case-0\s+query +question case-0\s+expected +right\s+before +right\s+now +Sydney", output)
    assert output.splitlines()[-1] == HEADLINE


@both_ways
def test_it_names_failing_and_errored_cases(rich):
    output = printed(alone([result("good", True), result("bad", False), result("down", errored("HTTP 503"))]), rich)
    assert re.search(r"1 failing case\s+bad.*1 errored case\s+down.*HTTP 503", output, re.S)
    assert "good" not in output


@both_ways
def test_a_long_list_is_capped_and_counted(rich):
    output = printed(many_broken(5000), rich)
    assert "and 4,970 more" in " ".join(output.split())
    assert len(output.splitlines()) < 100


@both_ways
@settings(max_examples=25)
@given(text=markup)
@example(text="::error::x " * 30)
@example(text="a ##[error]b\r::add-mask::c\x1b]0;title\x07\x9b")
def test_no_control_code_or_log_command_gets_through(rich, text):
    output = printed(saying(text), rich)
    assert all(character.isprintable() or character == "\n" for character in output if character < "\xa0")
    assert not re.search(r"^\s*::|##\[", output, re.M)


def test_rich_reads_no_markup_or_emoji_in_an_answer():
    assert "[bold]:tada:[/]" in printed(many_broken(1, "[bold]:tada:[/]"), rich=True)


def test_plain_lines_and_markdown_import_no_heavy_library(pytestconfig):
    program = (
        "import sys; from tests.support.reported import many_broken;"
        "from ciel_eval.report import markdown, terminal;"
        "terminal.print_report(many_broken(1), sys.stdout, rich=False); markdown.render_markdown(many_broken(1));"
        "sys.exit('rich' in sys.modules or 'jinja2' in sys.modules)"
    )
    subprocess.run([sys.executable, "-X", "utf8", "-c", program], cwd=pytestconfig.rootpath, check=True)
