"""Stand-ins for three models that turn a number in words into digits. Their costs are made up."""

ONES = ["one", "two", "three", "four", "five", "six", "seven", "eight", "nine"]
TENS = ["twenty", "thirty", "forty", "fifty", "sixty", "seventy", "eighty", "ninety"]
VALUES = dict(zip(ONES, range(1, 10), strict=True)) | dict(zip(TENS, range(20, 100, 10), strict=True))


def read(words, known):
    return str(sum(known.get(word, 0) for word in words.split("-")))


def large(query):
    return {"text": read(query, VALUES), "cost": 0.004}


def small(query):
    return {"text": read(query, VALUES), "cost": 0.001}


def tiny(query):
    return {"text": read(query, VALUES | {"sixty": 16, "seventy": 17}), "cost": 0.0002}
