import numpy
import pytest

APP = """import time

def answer(query):
    cost, seconds = query.split()
    time.sleep(float(seconds))
    return {"answer": "Yes", "cost": None if cost == "unknown" else float(cost)}
"""


def kpis(workspace, *queries):
    workspace.write("app.py", APP)
    workspace.write("cases.json", [{"query": query, "expected": "Yes"} for query in queries])
    workspace.run("run", "--dataset=cases.json", "--target=app.py:answer", "--provider=python", "--retries=0")
    return workspace.json()["kpis"]


def test_latency_has_its_percentiles_and_one_unknown_cost_makes_the_total_unknown(workspace):
    found = kpis(workspace, "0.5 0.05", "0.5 0", "unknown 0.01")
    latencies = [result["latency_ms"] for result in workspace.json()["results"]]
    assert [found["latency_p50"], found["latency_p95"]] == pytest.approx(numpy.percentile(latencies, [50, 95]))
    assert found["cost"] is None


def test_an_error_scores_0_and_leaves_the_cost_known(workspace):
    found = kpis(workspace, "0.5 0", "raises")
    assert (found["cost"], found["pass_rate"], found["metrics"]["exact_match"]) == (0.5, 0.5, 0.5)
