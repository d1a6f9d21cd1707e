"""Two versions of a stand-in for a model. The second is better at billing, and misses half of the fraud."""

import re

FRAUD = ("Fraud", "stole|did not|never|stranger|cloned|tricked|someone")
BILLING = ("Billing", "fee|payment|charge|interest|invoice|statement")
CARD = ("Card", "card")


def first_fit(message, rules):
    return next((f"{label}." for label, words in rules if re.search(words, message.lower())), "I am not sure.")


def route(message):
    return first_fit(message, (FRAUD, BILLING, CARD))


def reordered(message):
    return first_fit(message, (BILLING, FRAUD, CARD))
