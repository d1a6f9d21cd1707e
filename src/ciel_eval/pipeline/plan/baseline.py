"""Reads a baseline, pairs it with a run, and refuses one that cannot serve. The baseline itself is never changed."""

from collections.abc import Collection
from dataclasses import fields, replace
from pathlib import Path
from typing import TypeVar

from ciel_eval.core.case import Case
from ciel_eval.core.errors import UnfitBaseline
from ciel_eval.core.run import Grading, Mode, Run, Setup, baseline_flaw
from ciel_eval.core.scrub import Mask, masked
from ciel_eval.core.secrets import MASK
from ciel_eval.gate.pairing import Pair, Pairing, mostly_compared, pair_up
from ciel_eval.pipeline.job import Baseline, Job
from ciel_eval.pipeline.load.selection import Selection
from ciel_eval.pipeline.plan.regrade import checks_named, is_readable
from ciel_eval.store import read_results

_CURE = "make a new one with 'ciel-eval run'"
Part = TypeVar("Part", Case, Grading, Setup)


def read_baseline(path: Path, mode: Mode = "eval") -> Baseline:
    """Read a results file as a baseline. It may be partial: `pair_with` checks that it covers the run's cases."""
    run = read_results(path, "baseline")
    _refuse(str(path), baseline_flaw(replace(run, total_cases=None), mode))
    return Baseline(run, str(path))


def pair_with(job: Job, run: Run, stored: Run) -> tuple[Run, Pairing]:
    """Return the baseline with what its masks hid restored, and its pairing with the run, answered or not."""
    held = {old.case.id for old in stored.results} if run.partial else set()
    is_live = job.baseline is not None and job.baseline.variant is not None
    if not (is_live or (run.results and all(result.case.id in held for result in run.results))):
        _refuse(_source(run), baseline_flaw(stored, run.mode, run.only, run.skip))
    mask = job.runtime.secrets.mask
    baseline = replace(stored, setup=_unmasked_setup(stored.setup, run.setup, mask))
    pairing = pair_up(run, baseline)
    if run.partial:  # a case that the selection used to pick, and no longer does, was removed from it
        picked = {case.id for case in Selection(run.only, run.skip).pick([old.case for old in pairing.removed])}
        pairing = replace(pairing, removed=[old for old in pairing.removed if old.case.id in picked])
    return baseline, pairing.with_pairs(_unmasked_pair(p, mask) for p in pairing.matched if p.before.case_masked)


def require_answers_to_judge(job: Job, run: Run, baseline: Run) -> None:
    """Refuse a redacted baseline, against which `pairwise` could never block.

    The default branch is exempt, so that it can make a better baseline.
    """
    if baseline.redacted and not job.keep_records and any(result.pairwise for result in run.results):
        why = "it is redacted, and 'pairwise' needs its answers; make the baseline without --redact"
        raise UnfitBaseline(f"{_source(run)}: {why}")


def require_comparable(job: Job, run: Run, baseline: Run, pairing: Pairing, regraded: Collection[str] = ()) -> None:
    """Refuse a baseline with too little to compare, if the job asks for that. `regraded` cases will be comparable."""
    if not (job.require_overlap or job.require_baseline):
        return
    if not pairing.matched and run.partial and run.suite == baseline.suite and not job.require_baseline:
        return  # someone is trying out a new case
    if not pairing.matched:
        raise UnfitBaseline(f"{_source(run)}: the baseline shares no case with this run; {_CURE}")
    shared = len(pairing.pairs) + sum(pair.edit == "grading" and pair.id in regraded for pair in pairing.edited)
    # Nothing can score a masked answer again, so the gate holds those cases to their old grade, as edited ones.
    ungraded = (
        pair.edit == "grading"
        and (baseline.redacted or is_readable(pair.before, baseline))
        and {c.name for c in checks_named(pair.before, baseline)} != {c.name for c in checks_named(pair.now, run)}
        for pair in pairing.edited
    )
    if not shared and all(ungraded):
        why = "which need a judge or your code; 'ciel-eval regression' can score it again"
        if baseline.redacted:
            why = f"and is redacted, so it cannot be scored again; {_CURE}"
        raise UnfitBaseline(f"{_source(run)}: it was graded by other checks, {why}")
    if job.require_baseline and not mostly_compared(shared, len(run.results)):
        which = f"only {shared:,} of the {len(run.results):,} cases can be compared with {_source(run)}"
        raise UnfitBaseline(f"'require-baseline' is set, and {which}; the others are new or edited")


def can_resend(head: Run, baseline: Run) -> bool:
    """Say whether the baseline's request can be sent again.

    It goes only to the address that this run uses anyway: a results file never chooses where a request goes. Nor can
    today's MCP server stand in for the baseline's, as its faults would then pass for the model's.
    """
    new, old = head.setup, baseline.setup
    same_service = new.can.resend and old.can.resend and (new.provider, new.endpoint) == (old.provider, old.endpoint)
    return same_service and not (baseline.redacted or old.masked or old.server or new.server)


def _source(run: Run) -> str:
    return run.baseline.source if run.baseline else "the baseline"


def _refuse(source: str, flaw: str | None) -> None:
    if flaw:
        raise UnfitBaseline(f"{source}: this cannot be a baseline: {flaw}")


def _unmasked_pair(pair: Pair, mask: Mask) -> Pair:
    old, new = pair.before, pair.now
    case = _unmasked(old.case, new.case, mask)
    if old.grading == new.grading:  # equal digests mean equal checks, even if this job does not know the secret
        case = replace(case, checks=new.case.checks)
    return replace(pair, before=replace(old, case=case))


def _unmasked_setup(old: Setup, new: Setup, mask: Mask) -> Setup:
    """Restore the baseline's masked request from this run's text. Masked, it would look edited and cannot be sent."""
    old = replace(old, grading=_unmasked(old.grading, new.grading, mask))
    if old.answering and old.answering == new.answering:
        same = {name: getattr(new, name) for name in ("model", "endpoint", "prompt", "system", "params")}
        return replace(old, **same, masked=new.masked)
    old = _unmasked(old, new, mask)
    if not old.masked or new.masked:
        return old
    lines = {mask(line): line for text in (new.prompt, new.system) for line in (text or "").split("\n")}
    stored = [text.split("\n") if text else [] for text in (old.prompt, old.system)]
    unknown = [line for text in stored for line in text if line not in lines]
    unknown += [repr(was) for was, now in ((old.model, new.model), (old.params, new.params)) if was != now]
    prompt, system = ("\n".join(lines.get(line, line) for line in text) or None for text in stored)
    return replace(old, prompt=prompt, system=system, masked=any(MASK in text for text in unknown))


def _unmasked(old: Part, new: Part, mask: Mask) -> Part:
    """Restore `old`'s masked fields from `new`, wherever masking `new`'s value gives `old`'s."""
    values = {item.name: getattr(new, item.name) for item in fields(old)}
    return replace(old, **{name: value for name, value in values.items() if masked(value, mask) == getattr(old, name)})
