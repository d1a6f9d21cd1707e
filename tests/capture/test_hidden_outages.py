"""What the model refused is an outage, whatever the application makes of it."""

import pytest

from tests.support.loopback import Respond


@pytest.mark.parametrize(("status", "handling"), [(401, "return 'Sorry'"), (401, "return {}['a']"), (503, "1 / 0")])
def test_a_refusal_that_the_application_hides_or_trips_over_is_named_as_an_outage(app, status, handling):
    app.cases([{"query": "France", "expected": "Paris"}])
    app.write(f"def answer(prompt):\n    try: return ask(prompt)\n    except Exception: pass\n    {handling}\n")
    app.server.handle = lambda call: Respond({}, status)
    [case] = app.run(expect=3)["results"]
    assert case["error_kind"] == "outage"
    assert f"HTTP {status}" in case["error"]
