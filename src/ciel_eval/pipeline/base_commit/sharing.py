"""Names what the change could have shaped and both sides got alike, so that the comparison did not test it."""

import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path

from ciel_eval.config import OPTIONS, load_settings
from ciel_eval.core.metrics import scores_in_use
from ciel_eval.core.run import Run
from ciel_eval.core.text import named
from ciel_eval.core.verdict import Reason
from ciel_eval.explain.placing import variable_holding
from ciel_eval.gate.pairing import Pairing
from ciel_eval.github.git import try_git
from ciel_eval.pipeline.base_commit.access import AccessLog
from ciel_eval.pipeline.base_commit.checkout import Checkout
from ciel_eval.pipeline.base_commit.tree import Tree, ignored_data
from ciel_eval.pipeline.job import Job
from ciel_eval.pipeline.load.runtime import variables_of
from ciel_eval.pipeline.load.suite import Suite

_SHAPING_SETTINGS = (
    *("provider", "model", "base_url", "target", "setup", "serve"),
    *("prompt", "system", "tools", "body", "param", "skill", "workspace", "allow_tool"),
)
_SHOWN_SETTINGS = ("provider", "model", "prompt", "system")  # the others may hold credentials


class Sharing:
    """Watches a base commit, from before its suite is loaded until the verdict."""

    def __init__(self, job: Job, tree: Tree) -> None:
        self._job, self._tree = job, tree
        # These come first, as the code of either side may change the files.
        self._data, self._absolute = list(ignored_data(job, tree.checkout)), tree.checkout.names_working_tree()
        self._flags = list(_overridden_by_flags(tree.job, tree.checkout))
        self._access = AccessLog(tree.checkout)
        self.read_earlier = set(tree.read_by_set_up)  # and by the run whose answers were kept

    def files_read(self, suite: Suite) -> set[str]:
        """Name the ignored files that the commit read. A test runner lists every folder, in search of tests."""
        return self.read_earlier | self._access.read(listing_counts=not suite.setup.can.find_cases)

    def concerns(self, suite: Suite, baseline: Run, run: Run, pairing: Pairing) -> Iterator[Reason]:
        """Yield what rules out a green tick for today's `run`. `suite` and `baseline` are the commit's."""
        base, checkout, runs_code = self._tree.job, self._tree.checkout, suite.main.is_local
        yield from self._flags
        read = self.files_read(suite) if runs_code else set()
        sent = [Path(os.path.normpath(base.tree / file)) for file in _files_asked_from(base, suite)]
        read |= {name for name in checkout.shared if any(file.is_relative_to(checkout.root / name) for file in sent)}
        lists = {"shared_files": [name for name in self._data if name in read]}
        if runs_code:
            lists["shared_packages"] = self._tree.shared_manifests
            lists["missing_files"] = list(checkout.left) if _could_have_done_better(run, pairing) else []
            lists["absolute_paths"] = self._absolute
        yield from (Reason(rule, values={"files": named(names)}) for rule, names in lists.items() if names)
        if runs_code and self._tree.built_elsewhere:
            yield Reason("shared_setup")
        yield from self._shared_models(run, baseline)

    def _shared_models(self, run: Run, baseline: Run) -> Iterator[Reason]:
        """Name each model that a variable gave to both sides, unless the commit itself sets the variable so."""
        for model in sorted(run.models_called & baseline.models_called):
            name = variable_holding(model, variables_of(self._job))
            if name and not _is_set_at(self._tree.checkout.commit, name, model):
                yield Reason("shared_model", values={"model": model, "variable": name})


def _could_have_done_better(run: Run, pairing: Pairing) -> bool:
    """Say whether the baseline is imperfect in anything that the gate compares. Only then can it hide a loss."""
    answers = [answer for pair in pairing.matched for answer in (*pair.before.record, *pair.now.resent)]
    scores = scores_in_use(run, {name for answer in answers for name in answer.grade.scores})
    is_perfect = all(a.passed and all(a.grade.scores.get(name) in (None, 1) for name in scores) for a in answers)
    has_no_best = run.policy.max_rise or run.setup.grading.writes or any(result.pairwise for result in run.results)
    return bool(not is_perfect or has_no_best or pairing.added)


def _is_set_at(commit: str, name: str, model: str) -> bool:
    lines = try_git("grep", "-h", "-I", "-i", "-w", "-F", "-e", name, commit, "--", ":/", ":(top,exclude)*.md")
    return bool(re.search(rf"(?<![\w.]){re.escape(model)}(?![\w-]|\.\d)", lines))


def _overridden_by_flags(base: Job, checkout: Checkout) -> Iterator[Reason]:
    """Name each flag that overrides the commit's config file, since a flag holds for both sides."""
    keys = [key for key in _SHAPING_SETTINGS if key in base.settings.flags]
    written = load_settings({}, base.settings.config, tree=checkout.folder) if keys else None
    for key in (key for key in keys if written and key in written.chosen):
        before, now = getattr(written, key), getattr(base.settings, key)
        if _differs(before, now, base.tree):
            shown = {"before": str(before), "now": str(now)} if key in _SHOWN_SETTINGS else {}
            yield Reason("shared_setting", values={"flag": f"--{OPTIONS[key].name}", **shown})


def _differs(before: object, now: object, tree: Path) -> bool:
    if isinstance(before, Path) and isinstance(now, Path):
        return (tree / before).resolve() != (tree / now).resolve()
    if isinstance(before, tuple) and isinstance(now, tuple) and len(before) == len(now):
        return any(_differs(a, b, tree) if isinstance(a, Path) else a != b for a, b in zip(before, now, strict=True))
    if isinstance(before, Mapping) and isinstance(now, Mapping):
        return any(now.get(name) != value for name, value in before.items())
    return before != now


def _files_asked_from(base: Job, suite: Suite) -> list[Path]:
    """List the files that we ourselves read to make an answer."""
    settings = base.settings
    files = [*filter(None, (settings.prompt, settings.system)), *settings.files]
    if not suite.setup.can.ask_again:
        files += {Path(result.case.location.file) for result in suite.results if result.case.location}
    return files
