"""A shop's support suite, and a scripted stand-in for the model that answers it."""

import random
import re
import time

COUNTRIES = {
    "Chile": 5,
    "Japan": 9,
    "Kenya": 12,
    "Norway": 4,
    "Peru": 6,
    "Spain": 3,
    "Canada": 4,
    "India": 8,
    "Brazil": 7,
    "Egypt": 11,
}
# By tag: the question, the fact that the answer must hold, and the answer.
TOPICS = {
    "delivery": ("How long is delivery to {country}?", "{n} days", "Delivery to {country} takes {fact}."),
    "returns": ("Can I return an order from {country}?", "30 days", "Yes, you can return it within {fact}."),
    "fees": ("What does shipping to {country} cost?", "{n} euros", "Shipping to {country} costs {fact}."),
    "warranty": ("How long is the warranty in {country}?", "2 years", "The warranty lasts {fact}."),
}
EXACT = "Quote the policy's numbers exactly."
CAREFUL = f"You are the assistant of a bicycle shop.\nAnswer in one sentence.\n{EXACT}\n"
FRIENDLY = "Be warm and reassuring.\nYou are the assistant of a bicycle shop.\nAnswer in one sentence.\n"
_REASSURING = {
    "delivery-kenya": "Delivery to Kenya takes about a week.",
    "returns-japan": "Yes, you can return it any time you like.",
    "fees-chile": "Shipping to Chile costs next to nothing.",
}
_ALWAYS_WRONG = {"warranty-brazil", "fees-egypt"}
_CHANCE_OF_A_SLIP = {"delivery-india": 0.3, "warranty-spain": 0.2, "fees-peru": 0.12}


def cases():
    for tag, (query, fact, sentence) in TOPICS.items():
        for country, n in COUNTRIES.items():
            expected = fact.format(n=n)
            case = {"id": f"{tag}-{country.lower()}", "query": query.format(country=country), "expected": expected}
            yield {**case, "tags": [tag]}, sentence.format(country=country, fact=expected)


class SupportBot:
    """`night` seeds its noise. It grows slower by the night, and from the tenth on it forgets case after case."""

    def __init__(self):
        self.night = 0
        self.noisy = False
        self._by_query = {case["query"]: (case["id"], sentence) for case, sentence in cases()}
        self._forgotten = random.Random(1).sample([case["id"] for case, _ in cases()], 12)

    def __call__(self, call):
        system, query = (message["content"] for message in call.json["messages"])
        case_id, sentence = self._by_query[query]
        chance = random.Random(f"{self.night} {system} {case_id}")
        time.sleep(chance.lognormvariate(0, 0.3) * (0.32 + self.night / 200))
        if EXACT not in system and case_id in _REASSURING:
            return _REASSURING[case_id]
        slipped = self.noisy and chance.random() < _CHANCE_OF_A_SLIP.get(case_id, 0)
        if slipped or case_id in _ALWAYS_WRONG or case_id in self._forgotten[: max(0, self.night - 10) // 4]:
            return re.sub(r"\d+", "several", sentence)
        return sentence
