"""The fields of a case: their names in other tools, and their misspellings."""

import re
import unicodedata
from functools import lru_cache

# In order of precedence: when a record has two names of one field, the later one is metadata.
NAMES = {
    "id": "id case_id test_id",
    "query": "query input question user_input prompt pregunta entrada",
    "messages": "messages turns conversation history chat_history",
    "expected": "expected expected_output expected_answer expected_response expected_result reference references "
    "reference_answer ground_truth ground_truths correct_answer ideal target targets esperado respuesta_esperada "
    "salida_esperada answer answers respuesta",
    "gold": "gold",
    "context": "context retrieval_context retrieved_contexts contexts reference_contexts contexto",
    "response": "actual_output response output provider_output",
    "metadata": "metadata additional_metadata metadatos",
    "tags": "tags",
    "critical": "critical",
    "checks": "checks",
    "vars": "vars",
    "assert": "assert",
    "format": "formato_esperado",
    "target_scores": "target_scores",
    "categoria": "categoria",
    "dificultad": "dificultad",
}
# A file may use these names for metadata, so they make a field only when the value has the field's shape.
AGENT_FIELDS = (
    "expected_tools",
    "dialogue",
    "simulate",
    "tool_results",
    "transcript",
    "expected_context",
    "known_failure",
    "files",
)
ANSWER_NAMES = ("answer", "respuesta")  # the reference in most files, but the model's own answer beside another one

TOOL_CALL_KEYS = ("toolcalls", "toolscalled")  # here and below, as plain names
# Other tools' names for `expected_tools`. Those of a trajectory want the calls in their order.
TRAJECTORIES = ("expectedtrajectory", "referencetrajectory", "referencetoolcalls", "expectedtooluse")
EXPECTED_CALLS = ("expectedtools", "expectedtoolcalls", *TRAJECTORIES)
_EXPECTATION = re.compile(
    r"expect.*|.+(?<!un)expected|must(?!ard|ang).+|should(?!er).+|assertions?|guidelines"
    r"|rubrics?|(?:success|grading|evaluation|acceptance)?criteria|(?:not)?contains(?:any|all)?|regex|forbidden.*"
    r"|reference(?:outputs?|toolcalls|trajectory|topics)|max(?:latency|cost|duration|steps).*"
)
_GRADERS = re.compile(r"(?:report)?evaluators?|graders?|scorers?|validators?")

# The names whose misspelling would silently weaken a case.
_GUARDED = (
    *("query", "expected", "gold", "context", "metadata", "tags", "critical", "checks", "vars", "assert", "input"),
    *("question", "answer", "messages", "expected_output", "actual_output", "ground_truth", "retrieval_context"),
    *("reference", "formato_esperado"),
)
# Words that are close to one of those and mean something else.
_ORDINARY = re.compile(
    r"tag|goo?d|content|contest|contexte|critica|critics?|critico|assets?|assent|inputs|message|quest|questions"
    r"|exported|expelled|refere(e|es|r|nt|nced|ncia)|referrer|.*\d"
)


@lru_cache(maxsize=4096)
def plain(name: str) -> str:
    """Normalise a name, so that `Expected Output` equals `expectedOutput`, and `Categoría` equals `categoria`."""
    return "".join(letter for letter in unicodedata.normalize("NFKD", name).casefold() if letter.isalnum())


_FIELDS = {plain(name): (field, rank) for field, names in NAMES.items() for rank, name in enumerate(names.split())}


def field_of(key: str) -> str | None:
    """Return the field that a key names, if any. Keys that start with two underscores are promptfoo's own."""
    return None if key.startswith("__") else _FIELDS.get(plain(key), (None,))[0]


def is_expectation(key: str, value: object) -> bool:
    """Return whether the key, by its name, demands something of an answer."""
    name = plain(key)
    if _GRADERS.fullmatch(name):  # as text, it may name who labelled the case
        return bool(value) and not isinstance(value, str)
    # An empty list of rubrics asks for nothing, but an empty list of expected tools asks for no call.
    is_named = field_of(key) in ("expected", "gold", "checks", "assert") or _EXPECTATION.fullmatch(name)
    return bool(is_named and (value or (value == [] and name in EXPECTED_CALLS)))


def precedence(key: str) -> int:
    return _FIELDS[plain(key)][1]


def misspelt_field(key: str) -> str | None:
    """Return the name that an unknown key was probably meant to be."""
    if _ORDINARY.fullmatch(plain(key)):
        return None
    return next((name for name in _GUARDED if is_near_miss(key, name)), None)


def is_near_miss(key: str, name: str) -> bool:
    """Return whether the key is one typo from the name, or two from a long one. A short name allows no new letter."""
    typed, meant = plain(key), plain(name)
    if typed == meant or not -2 <= len(typed) - len(meant) <= 1 or not set(typed) & set(meant):
        return False
    if len(meant) <= 4 and not set(typed) <= set(meant):
        return False
    typos = _edits(typed, meant)
    if typed[0] != meant[0]:
        return typos == 1 and len(meant) > 4 and typed[0] == meant[1]
    return typos <= (2 if len(meant) >= 8 else 1)


def _edits(first: str, second: str) -> int:
    """Count the letters that must be added, dropped, changed or swapped to turn one text into the other."""
    rows = [list(range(len(second) + 1))]
    for i, letter in enumerate(first, 1):
        row = [i]
        for j, other in enumerate(second, 1):
            best = min(row[j - 1] + 1, rows[-1][j] + 1, rows[-1][j - 1] + (letter != other))
            if i > 1 and j > 1 and letter == second[j - 2] and other == first[i - 2]:
                best = min(best, rows[-2][j - 2] + 1)
            row.append(best)
        rows.append(row)
    return rows[-1][-1]
