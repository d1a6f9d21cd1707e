"""Two versions of a stand-in for a model. The second takes the wrong amount for the total."""

import json
import re


def extract(text, amount=-1):
    number, vendor = re.search(r"Invoice (\S+) from (\w+)", text).groups()
    return json.dumps({"number": number, "vendor": vendor, "total": float(re.findall(r"\d+\.\d+", text)[amount])})


def first_amount(text):
    return extract(text, 0)
