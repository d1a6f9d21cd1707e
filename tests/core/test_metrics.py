import numpy
import pytest

APP = """from ciel_eval import Reply

def answer(query):
    cost, latency = query.split()
    return Reply("Yes", cost=None if cost == "unknown" else float(cost), latency_ms=float(latency))
"""


def kpis(workspace, *queries):
    workspace.write("app.py", APP)
    workspace.write("cases.json", [{"query": query, "expected": "Yes"} for query in queries])
    workspace.run("run", "--dataset=cases.json", "--target=app.py:answer", "--provider=python", "--retries=0")
    return workspace.json()["kpis"]


def test_latency_has_its_percentiles_and_one_unknown_cost_makes_the_total_unknown(workspace):
    found = kpis(workspace, "0.5 900", "0.5 10", "unknown 40")
    assert [found["latency_p50"], found["latency_p95"]] == pytest.approx(numpy.percentile([900, 10, 40], [50, 95]))
    assert found["cost"] is None


def test_an_error_scores_0_and_leaves_the_cost_known(workspace):
    found = kpis(workspace, "0.5 10", "raises")
    assert (found["cost"], found["pass_rate"], found["metrics"]["exact_match"]) == (0.5, 0.5, 0.5)
