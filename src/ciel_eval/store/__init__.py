"""The files that outlive a run: results and history."""

from pathlib import Path

from ciel_eval.core.run import Run


def read_results(path: Path, what: str = "results file") -> Run:
    """Open a results file. The reader is imported only now, since it loads pydantic."""
    from ciel_eval.store import reading

    return reading.read_results(path, what)
