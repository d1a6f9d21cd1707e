import pytest

from tests.support.loopback import Respond
from tests.support.past_runs import RUN_URL


@pytest.fixture
def slack(serve):
    """A webhook. `heard()` gives the messages that came since it was last called."""
    server = serve(lambda call: Respond(b"ok"))
    server.env = {"SLACK_WEBHOOK_URL": f"{server.url}/services/T000/B000/hushhushhush"}

    def heard():
        calls, server.calls[:] = list(server.calls), []
        return [call.json["text"] for call in calls]

    server.heard = heard
    return server


@pytest.fixture
def breach(workspace):
    """`breach(env)` makes a run whose pass rate is too low, and gives the warnings that it printed."""

    def run(env, *flags, expect=1):
        cases = [{"query": str(n), "expected": "yes" if n else "no"} for n in range(4)]
        workspace.write("faq.json", cases)
        origin = {"CI_JOB_URL": RUN_URL}
        flags = ("--dataset", "faq.json", *(flags if "--provider" in flags else ("--mock-response", "yes", *flags)))
        return workspace.run("run", *flags, env=origin | env, expect=expect).stderr.splitlines()

    return run
