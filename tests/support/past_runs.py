"""Runs over time: as lines of our history, and as the course's pipeline wrote them."""

import json
from datetime import UTC, datetime

MARCH_1 = 1_772_323_200  # 2026
DAY = 86_400
RUN_URL = "https://ci.example.com/runs/7"


def commit(night):
    return f"c{night:06d}".ljust(40, "f")


def line(night, metrics=None, **fields):
    """A line of a history, as data."""
    usual = {"format": 1, "run_id": f"run-{night}", "suite": "faq", "verdict": "pass"}
    timestamp = datetime.fromtimestamp(MARCH_1 + night * DAY, UTC).isoformat()
    return {**usual, "timestamp": timestamp, "metrics": metrics or {"pass_rate": 0.9}, **fields}


def committed(values, metric="pass_rate", **fields):
    """Runs of 200 cases with these values, each at a commit of its own."""
    return [line(n, {metric: value}, **{"cases": 200, "commit": commit(n), **fields}) for n, value in enumerate(values)]


def jsonl(*lines):
    return b"".join((one if isinstance(one, bytes) else json.dumps(one).encode()) + b"\n" for one in lines)


def course_line(day, accuracy, *, short=False, name="clasificador"):
    metrics = {"accuracy": accuracy, "format": 1.0, "faithfulness": 0.9, "latencia_p50": 410.0, "latencia_p95": 950.5}
    metrics |= {"latencia_mean": 480.0, "tokens_total": 5200, "costo_usd": 0.0031, "costo_por_request": 0.000031}
    run = {"timestamp": f"2026-01-{day:02d}T09:30:00.123456", "prompt_name": name, "golden_set_size": 100}
    run["metricas"] = metrics
    failure = {"id": 7, "input": "¿Qué tal?\u2028", "esperado": "NEUTRO", "actual": "POSITIVO", "categoria": "saludo"}
    rest = {"run_id": f"run_{day}", "prompt_version": "v1.2", "fallos": [failure], "metadata": {"modelo": "m"}}
    run |= {"duracion_s": 12.5} if short else {**rest, "duracion_segundos": 12.5, "costo_estimado": 0.0031}
    return json.dumps(run, ensure_ascii=False)
