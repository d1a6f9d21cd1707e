"""Compiles the page templates and the reader of results once, before commands are forked. Both are slow."""

import gc
from pathlib import Path

from ciel_eval.report.html import html_parts
from ciel_eval.store import read_results

list(html_parts(read_results(Path(__file__).parents[1] / "store/released/format-1/blocked.json")))
gc.freeze()  # a collection in a fork would copy every page
