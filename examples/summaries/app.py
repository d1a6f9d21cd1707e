"""Stand-ins for a model and a judge, so that the example needs no key."""

import json
import re


def summarise(prompt):
    instruction, _, report = prompt.partition("\n\n")
    wanted = int(re.search(r"\d+", instruction)[0])
    return " ".join(re.split(r"(?<=\.) ", report.strip())[:wanted])


def judge(prompt):
    """Prefers the answer with more figures in it."""
    answers = re.findall(r"<answer-[AB]-\w+>(.*?)</answer-", prompt, re.DOTALL)
    a, b = (len(re.findall(r"\d+", answer)) for answer in answers)
    winner = "tie" if a == b else "A" if a > b else "B"
    return json.dumps({"reason": f"A keeps {a} of the report's figures, and B keeps {b}.", "winner": winner})
