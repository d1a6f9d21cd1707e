import json


def number_is_in_the_text(answer, query):
    return json.loads(answer)["number"] in query


def total_is_positive(answer):
    return json.loads(answer)["total"] > 0
