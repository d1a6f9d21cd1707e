"""A suite of five capitals for the Action's tests, and inputs under which the mock gets them right or wrong."""

import json

CAPITALS = {"France": "Paris", "Japan": "Tokyo", "Peru": "Lima", "Kenya": "Nairobi", "Norway": "Oslo"}
CASES = "".join(
    f"- id: {country.lower()}\n  query: Capital of {country}?\n  expected: {city}\n"
    for country, city in CAPITALS.items()
)
ARTIFACT = "ciel-eval-cases"
ACCEPT, SKIP = "ciel-eval:accept", "ciel-eval:skip"


def answering(**wrong):
    return {"dataset": "cases.yaml", "mock_map": json.dumps({**CAPITALS, **wrong})}


GOOD = answering()
BAD = answering(Japan="Kyoto")  # still meets the default threshold, so only a comparison blocks it


def results_in(artifact):
    return json.loads(artifact.files["results.json"])
