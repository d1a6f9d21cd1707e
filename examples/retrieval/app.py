"""Answers from a handbook, with a rule that stands in for the model. Two more versions each break one half."""

import re

HANDBOOK = {
    "returns": "Returns stay free for 30 days. Keep the box.",
    "service": "We repair every brand. A service will cost 40 soles.",
    "shipping": "A parcel will arrive in 3 days. We ship on weekdays.",
    "warranty": "Every frame is covered for 5 years. Tyres are not.",
}


def words(text):
    return set(re.findall(r"\w{4,}", text.lower()))


def retrieve(question, index):
    best = sorted(index, key=lambda name: -len(words(question) & words(index[name])))
    return [{"id": name, "text": HANDBOOK[name]} for name in best[:2]]


def answer(question, index=HANDBOOK):
    passages = retrieve(question, index)
    return {"text": passages[0]["text"], "context": passages}


def by_title(question):
    return answer(question, {name: name for name in HANDBOOK})


def terse(question):
    reply = answer(question)
    return {**reply, "text": reply["text"].partition(". ")[0]}
