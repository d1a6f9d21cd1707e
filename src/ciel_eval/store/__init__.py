"""The files that outlive a run: results and history."""

from pathlib import Path

from ciel_eval.core.run import Run
from ciel_eval.files import read_text


def read_results(path: Path, what: str = "results file") -> Run:
    """Open a results file. The reader is imported only now, since it loads pydantic."""
    from ciel_eval.store.reading import MAX_RESULTS_BYTES, parse_results

    return parse_results(read_text(path, what, MAX_RESULTS_BYTES), str(path))
