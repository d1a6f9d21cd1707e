"""Brings the files of earlier releases up to date as they are read, so that no other module knows that they are old.

A migration edits the parsed JSON of a results file. A key that is no longer stored needs none, since it is ignored.
tests/store/released holds files of each revision.
"""

import json
import re
import shlex
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from itertools import pairwise
from typing import Any

from ciel_eval.core.answer import check_name
from ciel_eval.core.digest import digest
from ciel_eval.core.secrets import MASK
from ciel_eval.core.steps import reports_failure

Json = dict[str, Any]

# Keys of a config file that no longer mean anything, each with what to tell its user.
RETIRED_SETTINGS: Mapping[str, str] = {
    "anchor": "--max-drop now bounds the loss since main's best level",
}


def migrate(document: Json) -> None:
    """Update a results file in place. A damaged one may raise LookupError, TypeError, ValueError or AttributeError."""
    if "format" not in document:  # ciel.eval wrote it
        return
    # Files say their revision from the third on.
    revision = document.get("revision", 2) if "total_cases" in document else 1
    for introduced_in, migration in _MIGRATIONS:
        if revision < introduced_in:
            migration(document)


def _answers(result: Json, kinds: tuple[str, ...] = ("repeats", "earlier", "again", "resent")) -> Iterator[Json]:
    yield result
    for kind in kinds:
        yield from result.get(kind, ())


def _every_answer(document: Json) -> Iterator[Json]:
    for result in document["results"]:
        yield from _answers(result)
        if result.get("before"):
            yield result["before"]


def _mark_masked_text(document: Json) -> None:
    """Mark as masked whatever holds ***, since the file does not say what was masked."""

    def holds_mask(part: Json, keys: str) -> bool:
        return MASK in json.dumps([part.get(key) for key in keys.split()])

    for result in document["results"]:
        result["case_masked"] = holds_mask(result, "query expected gold context turns vars metadata checks")
    for answer in _every_answer(document):
        answer["masked"] = holds_mask(answer, "response retrieved tool_calls")
    setup = document.setdefault("setup", {})
    setup["masked"] = holds_mask(setup, "model prompt system params")


def _mark_who_reports_tools(document: Json) -> None:
    for answer in _every_answer(document):
        answer["reports_tools"] = document["setup"].get("kind") == "model" or bool(answer.get("tool_calls"))


def _recover_the_selection(document: Json) -> None:
    """Set `total_cases` from the warning that cases were left out, and `only` from the stored command."""
    pattern = re.compile(r"Only [\d,]+ of the ([\d,]+) cases ran \(--only\)\.")
    if not (warning := next(filter(None, map(pattern.fullmatch, document.get("warnings", ()))), None)):
        return
    only = []
    with suppress(ValueError):
        words = pairwise(shlex.split(document.get("reproduce") or ""))
        only = [name for flag, value in words if flag == "--only" for name in value.split(",")]
    # With no flag to go by, the config file picked them, by id or by tag.
    document["only"] = only or sorted({tag for result in document["results"] for tag in result.get("tags", ())})
    document["total_cases"] = int(warning[1].replace(",", ""))


def _name_the_failures(document: Json) -> None:
    """Give a block, stored only in words, a reason that names its cases, which an accept label needs."""
    decision, broken = document.get("decision"), (document.get("comparison") or {}).get("broken")
    if decision and broken and (document["verdict"] == "fail" or decision.get("label")):
        decision["failures"] = [{"rule": "broken", "cases": broken}]


def _outdate_the_grades(document: Json) -> None:
    """Change the grading digests, so that the answers are graded again by checks that have been corrected since.

    A masked or redacted answer cannot be. Its grade stands, and it is not reused.
    """
    for result in document["results"]:
        if document.get("redacted") or any(answer.get("masked") for answer in _answers(result)):
            result["request"] = ""
        elif result.get("grading"):
            result["grading"] = digest(result["grading"], "outdated")


def _turn_the_anchor_into_a_balance(document: Json) -> None:
    """Store the loss since the anchor, the last accepted run, counting only the cases that changed in every answer."""
    anchor, decision = document.get("anchor"), document.get("decision")
    if not (anchor and decision):
        return
    losses = []
    for result in document["results"]:
        passes, tries, version = anchor["cases"].get(result["id"], (0, 0, ""))
        answers = _answers(result, ("repeats", "earlier", "again"))
        now = {answer["passed"] for answer in answers if answer.get("error") is None}
        if tries and version == digest(result["fingerprint"], result["grading"])[:8]:
            losses.append((passes == tries and now == {False}) - (passes == 0 and now == {True}))
    if sum(losses) > 0:
        decision["balances"] = {"pass_rate": sum(losses) / len(losses)}


def _drop_preferences_against_the_anchor(document: Json) -> None:
    """Remove comparisons with the anchor, which would be taken for comparisons with the baseline."""
    for answer in _every_answer(document):
        if preferences := answer.get("preferences"):
            answer["preferences"] = [one for one in preferences if one.get("against") != "anchor"]


def _rename_the_compared_answer(document: Json) -> None:
    """Move each preference's `rival` to `baseline_index`."""
    for answer in _every_answer(document):
        for preference in answer.get("preferences") or ():
            preference["baseline_index"] = preference.pop("rival", 0)


def _give_calls_an_outcome(document: Json) -> None:
    """Replace each step's `failed` flag with an `outcome`."""
    messages = (
        message for result in document["results"] for key in ("turns", "begun") for message in result.get(key, ())
    )
    steps = [step for answer in _every_answer(document) for step in answer.get("steps", ())]
    for step in (*steps, *(call for message in messages for call in message.get("calls", ()))):
        if step.pop("failed", False):
            step["outcome"] = "failed"
        elif step["kind"] == "tool" and step.get("text") is not None:
            # A plain text was already held against the user's own pattern for errors.
            is_error = step["text"].startswith("{") and reports_failure(step["text"])
            step["outcome"] = "failed" if is_error else "done"


def _clear_the_turn_of_negated_checks(document: Json) -> None:
    """Clear the turn of a `not-` check on a whole dialogue, which is now one finding whichever turn broke it."""
    for result in document["results"]:
        own = {
            (f"not-{check['name']}", number)
            for number, turn in enumerate(result.get("dialogue", ()), 1)
            for check in turn["checks"]
            if check["negate"]
        }
        for finding in (finding for answer in _answers(result) for finding in answer.get("findings", ())):
            name = check_name(finding["check"])
            if name.startswith("not-") and (name, finding.get("turn")) not in own:
                finding["turn"] = None


def _mark_the_target_as_not_captured(document: Json) -> None:
    """Turn `capture` off, since the target's tokens and cost are only those that it stated."""
    if document["setup"].get("kind") == "target":
        document["policy"]["capture"] = False


# In order, each with the first revision whose files do not need it.
_MIGRATIONS: tuple[tuple[int, Callable[[Json], None]], ...] = (
    (2, _mark_masked_text),
    (2, _mark_who_reports_tools),
    (2, _recover_the_selection),
    (2, _name_the_failures),
    (2, _outdate_the_grades),
    (3, _turn_the_anchor_into_a_balance),
    (3, _drop_preferences_against_the_anchor),
    (3, _rename_the_compared_answer),
    (3, _give_calls_an_outcome),
    (3, _clear_the_turn_of_negated_checks),
    (3, _mark_the_target_as_not_captured),
)
