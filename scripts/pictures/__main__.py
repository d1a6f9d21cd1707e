"""Remakes docs/images from runs of the installed command: `python -m scripts.pictures [FOLDER FOR THE RUNS]`."""

import json
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from scripts.pictures.support_bot import CAREFUL, FRIENDLY, SupportBot, cases
from tests.support.browser import chromium, open_file
from tests.support.github_markdown import to_html
from tests.support.loopback import Loopback, chat

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
IMAGES = ROOT / "docs" / "images"
NIGHTS = 30
WINDOWS = {
    "comment": (880, 100, 1.25),
    "agent": (880, 100, 1.25),
    "report": (1200, 947, 1),
    "dashboard": (1200, 900, 1),
}
COMMENTS = ("comment", "agent")
ON_MAIN = {"GITHUB_REF_NAME": "main", "GITHUB_SHA": "3f9c2ab"}
ON_A_PULL_REQUEST = {"GITHUB_EVENT_NAME": "pull_request"}


def command_in(folder):
    def ciel_eval(arguments, *exit_codes, env=None):
        command = [Path(sys.executable).with_name("ciel-eval"), *arguments.split()]
        done = subprocess.run(command, cwd=folder, env=env or {}, capture_output=True, encoding="utf-8", check=False)
        if done.returncode not in exit_codes:
            sys.exit(done.stdout + done.stderr)

    return ciel_eval


def evaluate_the_agent(folder):
    ciel_eval = command_in(shutil.copytree(ROOT / "examples" / "agent", folder / "agent", dirs_exist_ok=True))
    ciel_eval("run --no-capture --repeats 4 --out main.json", 0, env=ON_MAIN)  # this agent calls no model
    shutil.copy(folder / "agent/policy-shortened.txt", folder / "agent/policy.txt")
    ciel_eval("regression --no-capture --baseline main.json --markdown ../agent.md", 1, env=ON_A_PULL_REQUEST)


def evaluate(folder):
    ciel_eval = command_in(folder)
    bot = SupportBot()
    with Loopback(chat(bot)) as server:
        config = {"name": "support", "dataset": "cases.json", "system": "system.txt", "check": ["contains_word"]}
        config |= {"provider": "openai", "base-url": f"{server.url}/v1", "model": "scripted-model", "price": "2,8"}
        (folder / "ciel-eval.yaml").write_text(json.dumps(config))
        (folder / "cases.json").write_text(json.dumps([case for case, _ in cases()], indent=1))

        (folder / "system.txt").write_text(CAREFUL)
        ciel_eval("run --repeats 4 --out main.json", 0, env=ON_MAIN)
        (folder / "system.txt").write_text(FRIENDLY)
        ciel_eval("regression --baseline main.json --markdown comment.md --html report.html", 1, env=ON_A_PULL_REQUEST)

        (folder / "system.txt").write_text(CAREFUL)
        bot.noisy = True
        for bot.night in range(1, NIGHTS + 1):
            limits = "--max latency_p95=800 --concurrency 20"
            ciel_eval(f"run --history history.jsonl --version-label v1.{bot.night} {limits}", 0, 1)
        ciel_eval("dashboard --history history.jsonl --out dashboard.html", 0)


def top_of(comment):
    """Render the comment as far as its cases, with the colours that GitHub gives a diff."""
    html = to_html(comment.partition("#### What to do next")[0])
    html = html.replace("❌", '<span style="color:#d1242f">✖</span>')  # a machine may have no font for emoji
    for mark, colours in (("+", "color:#116329;background:#dafbe1"), ("-", "color:#82071e;background:#ffebe9")):
        html = re.sub(rf"^{re.escape(mark)} .*", rf'<span style="{colours}">\g<0></span>', html, flags=re.MULTILINE)
    return html


def photograph(folder):
    for name in COMMENTS:
        (folder / f"{name}.html").write_text(
            f'<!doctype html><meta charset="utf-8"><style>{(HERE / "github.css").read_text()}</style>'
            '<div class="comment"><header><b>github-actions</b> commented</header>'
            f"<article>{top_of((folder / f'{name}.md').read_text('utf-8'))}</article></div>",
            "utf-8",
        )
    with chromium() as browser:
        for name, (width, height, scale) in WINDOWS.items():
            page = open_file(browser, folder / f"{name}.html", width=width, height=height, device_scale_factor=scale)
            page.screenshot(path=IMAGES / f"{name}.png", full_page=name in COMMENTS)


with tempfile.TemporaryDirectory() as scratch:
    runs = Path(sys.argv[1] if len(sys.argv) > 1 else scratch).resolve()
    evaluate(runs)
    evaluate_the_agent(runs)
    photograph(runs)
