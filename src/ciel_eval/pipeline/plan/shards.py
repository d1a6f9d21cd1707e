"""Splits a run by case identity, and joins the parts again."""

import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import astuple, replace
from typing import Any

from ciel_eval.core.answer import CaseResult
from ciel_eval.core.digest import digest, position
from ciel_eval.core.errors import CielEvalError, UsageError
from ciel_eval.core.run import Run, Shard, Spend
from ciel_eval.core.scrub import redact_run
from ciel_eval.coverage.verdict import joined
from ciel_eval.gate.pairing import Pairing


class IncompleteShards(CielEvalError):
    """Some cases were not measured, or measured twice, so there is nothing to decide on."""


def shard_of(case_id: str, count: int) -> int:
    """Give the shard, from 1, that a case belongs to."""
    return int(position(f"shard:{case_id}") * count) + 1


def cut_shard(run: Run, pairing: Pairing, index: int, count: int, suite_digest: str) -> Pairing:
    """Leave only this shard's cases in the run, and return their part of the pairing."""

    def is_ours(result: CaseResult) -> bool:
        return shard_of(result.case.id, count) == index

    positions = tuple(at for at, result in enumerate(run.results) if is_ours(result))
    run.shard = Shard(index, count, len(run.results), digest(suite_digest, run.mode), positions)
    run.results = [run.results[at] for at in positions]
    return replace(
        pairing,
        pairs=[pair for pair in pairing.pairs if is_ours(pair.now)],
        edited=[pair for pair in pairing.edited if is_ours(pair.now)],
        added=list(filter(is_ours, pairing.added)),
        removed=list(filter(is_ours, pairing.removed)),
    )


def join_shards(named_runs: Sequence[tuple[str, Run]]) -> tuple[Run, Run | None]:
    """Return the whole run, without a verdict, and the baseline that the shards were compared with."""
    shards = _checked_shards(named_runs)
    runs = [run for _, run in named_runs]
    if any(run.redacted for run in runs):
        for run in runs:
            redact_run(run)
    placed = {
        at: result
        for run, shard in zip(runs, shards, strict=True)
        for at, result in zip(shard.positions, run.results, strict=False)
    }
    if sorted(placed) != list(range(shards[0].total_cases)):
        raise IncompleteShards("the shards do not hold every case once; run them again")
    started = min(run.started_at for run in runs)
    whole = replace(
        runs[0],
        id=os.urandom(8).hex(),
        results=[placed[at] for at in range(len(placed))],
        started_at=started,
        duration_s=max(run.duration_s for run in runs),
        spend=_sum([run.spend for run in runs]),
        aborted=next((run.aborted for run in runs if run.aborted), None),
        warnings=list(dict.fromkeys(warning for run in runs for warning in run.warnings)),
        concerns=list({repr(concern): concern for run in runs for concern in run.concerns}.values()),
        coverage=joined(run.coverage for run in runs),
        verdict=None,
        shard=None,
    )
    parts = [shard.baseline for shard in sorted(shards, key=lambda shard: shard.index) if shard.baseline]
    baseline = replace(parts[0], results=[result for part in parts for result in part.results]) if parts else None
    return whole, baseline


def _checked_shards(named_runs: Sequence[tuple[str, Run]]) -> list[Shard]:
    shards = []
    first_name, first = named_runs[0]
    for name, run in named_runs:
        if not (run.shard and first.shard):
            raise UsageError(f"{name}: this is not a shard; make shards with --shard I/N")
        if (run.shard.suite_digest, run.shard.count) != (first.shard.suite_digest, first.shard.count):
            raise UsageError(f"{name} and {first_name} differ in their cases, prompt, model, checks or shard count")
        if run.origin.commit != first.origin.commit:
            raise UsageError(f"{name} and {first_name} are of different commits; run all the shards on one")
        if (run.baseline and run.baseline.run_id) != (first.baseline and first.baseline.run_id):
            raise IncompleteShards(f"{name} and {first_name} had different baselines; run all the shards again")
        shards.append(run.shard)
    count, seen = shards[0].count, Counter(shard.index for shard in shards)
    for index in range(1, count + 1):
        if seen[index] != 1:
            raise IncompleteShards(
                f"shard {index}/{count} is {'repeated' if seen[index] else 'missing'}; pass each once"
            )
    return shards


def _sum(spends: Sequence[Spend]) -> Spend:
    """Add up each figure. A cost that is unknown in one shard is unknown in all."""
    sums: list[Any] = [None if None in figures else sum(figures) for figures in zip(*map(astuple, spends), strict=True)]
    return Spend(*sums)
