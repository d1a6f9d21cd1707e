"""Writes a results file, one case at a time."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ciel_eval.core.metrics import FIRST_TOKEN, RESOURCE_UNITS, pass_k, summarise
from ciel_eval.core.run import Run
from ciel_eval.files import atomic_writer
from ciel_eval.store.codec import dump_header, dump_result, encode
from ciel_eval.store.requests import Texts, pack


def write_results(run: Run, path: Path) -> None:
    with atomic_writer(path) as file:
        file.writelines(_chunks(run))


def kpis(run: Run) -> dict[str, Any]:
    answers = [result.answer for result in run.counted]
    summary = summarise(answers)
    passed = sum(answer.passed for answer in answers)
    names = [name for name in RESOURCE_UNITS if name in summary or name not in FIRST_TOKEN]
    resources = {name: summary.pop(name, None) for name in names}
    return {
        "n": len(answers),
        "passed": passed,
        "failed": len(answers) - passed,
        "errors": sum(answer.error is not None for answer in answers),
        "pass_rate": summary.pop("pass_rate") or 0.0,
        "metrics": summary | pass_k([result.answers for result in run.counted] if run.mode == "eval" else []),
        **resources,
    }


def _chunks(run: Run) -> Iterator[str]:
    """Yield the file with a line for each top-level key and each case, so that its diff in git is readable."""
    yield "{\n"
    for key, value in dump_header(run, kpis(run)).items():
        yield f' "{key}": {encode(value)},\n'
    if run.shard and run.shard.baseline:
        yield ' "shard_baseline": '
        yield from _chunks(run.shard.baseline)
        yield ","
    texts: Texts = {}
    if run.requests:
        yield f' "requests": {encode(pack(run.requests, texts))},\n'
    yield ' "results": ['
    for index, result in enumerate(run.results):
        yield f"{',' if index else ''}\n  {encode(dump_result(result, texts))}"
    if texts:
        yield '\n ],\n "texts": ['
        yield from (f"{',' if index else ''}\n  {encode(text)}" for text, index in texts.items())
    yield "\n ]\n}\n"
