"""Picks the cases that run: `only`, `skip` and `last-failed`."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from pathlib import Path

from ciel_eval.config import Settings
from ciel_eval.core.case import Case
from ciel_eval.core.errors import UsageError, did_you_mean
from ciel_eval.core.scrub import Public
from ciel_eval.core.text import one_line
from ciel_eval.pipeline.naming import DEFAULT_RESULTS, newest_results
from ciel_eval.store import read_results


@dataclass(frozen=True)
class Selection:
    """Each entry is an id, a tag, or a glob of either. With no `only`, every case that is not skipped runs."""

    only: tuple[str, ...] = ()
    skip: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()

    def pick(self, cases: Sequence[Case]) -> Sequence[Case]:
        if not (self.only or self.skip):
            return cases
        known = _names(cases)
        wanted, skipped = _matching(self.only, known), _matching(self.skip, known)
        named = ((case, {case.id, *case.tags}) for case in cases)
        return [case for case, names in named if (names & wanted or not self.only) and not names & skipped]


def select(cases: Sequence[Case], settings: Settings) -> Selection:
    """Work out which cases run. Raises UsageError for a name that matches nothing, and where no case is left."""
    if not (cases and (settings.only or settings.skip or settings.last_failed)):
        return Selection()
    selection = Selection(_entries(settings.only, cases, "--only"), _entries(settings.skip, cases, "--skip"))
    if not (picked := selection.pick(cases)):
        raise UsageError("--skip leaves no case to run")
    if not settings.last_failed:
        return selection
    path = newest_results(settings.out or DEFAULT_RESULTS)
    failed = _failed_in(path)
    if again := tuple(case.id for case in picked if case.id in failed):
        return Selection(again)
    warning = Public(f"--last-failed: none of these cases failed in {path}, so all of them ran.")
    return Selection(selection.only, selection.skip, (warning,))


def mark_critical(cases: Sequence[Case], globs: Sequence[str], former: Sequence[Case] | None) -> Sequence[Case]:
    """Mark the cases that --critical names.

    Raises UsageError for a glob that matches none of them and none of the `former` cases, unless those are None. A
    critical case that is gone is the gate's to rule on.
    """
    if not (cases and globs):
        return cases
    entries = _split(globs, _names(cases)) if former is None else _entries(globs, [*cases, *former], "--critical")
    named = _matching(entries, _names(cases))
    return [replace(case, critical=True) if named & {case.id, *case.tags} else case for case in cases]


def _entries(written: Sequence[str], cases: Sequence[Case], flag: str) -> tuple[str, ...]:
    known = _names(cases) if written else set()
    entries = _split(written, known)
    for entry in entries:
        if not _matching([entry], known):
            hint = did_you_mean(entry, known)
            tags = ", ".join(sorted({tag for case in cases for tag in case.tags})) or "none"
            cure = hint if hint.endswith("?") else f"the tags are {one_line(tags, 400)}"
            raise UsageError(f"{flag}: no case has the id or tag '{entry}': {cure}")
    return tuple(entries)


def _split(written: Sequence[str], known: Collection[str]) -> list[str]:
    """Split the entries at commas, except an id, a tag or a glob that matches with its commas."""
    parts = ([name] if _matching([name], known) else name.split(",") for name in written)
    return sorted({part.strip() for entry in parts for part in entry})


def _names(cases: Iterable[Case]) -> set[str]:
    return {name for case in cases for name in (case.id, *case.tags)}


def _matching(entries: Iterable[str], known: Collection[str]) -> set[str]:
    """Find the names that the entries match. One that exists is taken as it is: `sum[1]` is no character class."""
    found = set()
    for entry in entries:
        if entry in known:
            found.add(entry)
        elif not set("*?[").isdisjoint(entry):
            globs = {entry, entry.replace("[", "[[]")}  # the second for `test_sum[*]`
            found.update(name for glob in globs for name in known if fnmatchcase(name, glob))
    return found


def _failed_in(path: Path) -> set[str]:
    if not path.is_file():
        raise UsageError(f"--last-failed: there is no {path}; first run the same command without --last-failed")
    results = read_results(path).results
    return {result.case.id for result in results if not all(answer.passed for answer in result.answers)}
