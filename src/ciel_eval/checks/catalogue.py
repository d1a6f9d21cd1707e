"""The checks that come with ciel-eval, and how a check as the user wrote it becomes one that can be applied."""

import inspect
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from functools import cache, partial
from typing import Any, Literal, get_args

from ciel_eval.checks.check import (
    INPUTS,
    CheckFunction,
    CheckResult,
    Options,
    Reader,
    Resource,
    Unreadable,
    choose,
    is_inline_schema,
    read_list,
    read_result,
    read_text,
    read_texts,
)
from ciel_eval.checks.matching import Pattern, read_pattern
from ciel_eval.checks.scores import REFERENCE_SCORES, standard_names
from ciel_eval.checks.workspace import graded_file, read_path
from ciel_eval.core.checkspec import CheckSpec
from ciel_eval.core.digest import masked_digest
from ciel_eval.core.errors import UsageError, did_you_mean
from ciel_eval.core.metrics import RESOURCE_UNITS
from ciel_eval.core.plugins import load_plugin
from ciel_eval.core.provider import Runtime
from ciel_eval.core.reasoning import ALL, NATIVE, without_reasoning
from ciel_eval.core.run import Grading
from ciel_eval.core.values import read_share

# To add a check, write its function and put its name beside its module, which is imported on first use.
_OFFLINE = {
    "text": "exact_match accuracy one_of contains contains_word contains_any contains_all regex choice length format"
    " f1_token faithfulness context_relevance answer_relevance",
    "numbers": "number",
    "structured": "json",
    "json_fields": "json_fields",
    "schema": "json_schema",
    "calls": "tool_called latency cost",
    "tools": "effects tools tool_order max_steps",
    "labels": "classify",
    "retrieval": "retrieved recall_at mrr",
}
# --third-party turns these on. Each is named after its library, as is the extra that installs it.
THIRD_PARTY = ("deepeval_faithfulness", "ragas_faithfulness", "trulens_groundedness")
_CALLING = {
    "judge": "rubric judged_faithfulness judged_correctness similarity",
    "pairwise": "pairwise",
    "custom": "python",
    "workspace": "command skill_used",
    "third_party": " ".join(THIRD_PARTY),
}
BUILT_IN = {
    name: f"ciel_eval.checks.{module}:{name}"
    for module, names in (_OFFLINE | _CALLING).items()
    for name in names.split()
}

Scope = Literal["last", "all"]
_FORBIDDING = ("contains", "contains_word", "contains_any", "contains_all", "regex")
RESERVED_METRICS = frozenset({"pass_rate", *RESOURCE_UNITS, *standard_names(True, True)})


def is_offline(spec: CheckSpec) -> bool:
    """Return whether the check calls no model, runs no user code and opens no file, so any file may name it."""
    if spec.name == "json_schema":
        source = spec.argument or spec.options.get("value") or spec.options.get("schema")
        return not isinstance(source, str) or is_inline_schema(source)
    return any(spec.name in names.split() for names in _OFFLINE.values())


@cache
def _load(name: str) -> CheckFunction:
    return CheckFunction.of(load_plugin("check", name, BUILT_IN))


class Check:
    """One check with its options read. Raises UsageError, without a place, for one that cannot be used."""

    def __init__(self, spec: CheckSpec, grading: Grading, runtime: Runtime) -> None:
        self.spec, self.label, self.negate = spec, str(spec), spec.negate
        self.function = function = _load(spec.name)
        self.declared = function.declared
        try:
            options = _read_options(spec, function)
            metric = options.pop("metric", None)
            self.extract: Pattern | None = options.pop("extract", None)
            self.scope: Scope | None = options.pop("scope", None) if _takes_scope(spec, function) else None
            self.file: str | None = options.pop("file", None) if _takes_scope(spec, function) else None
            self.mean: float | None = options.pop("mean", None) if spec.name in BUILT_IN else None
            self.references: tuple[str, ...] | None = options.pop("reference", None)
            self.threshold: float = options.pop("threshold", grading.threshold) if self.declared.graded else 1.0
            self.options = self.declared.prepare(options, runtime) if self.declared.prepare else options
            self.validate_references(self.references or ())
            if spec.negate and not self.declared.negatable:
                raise ValueError("it cannot be negated")
            if "_writes" in function.private and not grading.writes:
                raise ValueError("it must know which tools change the world; name them with --writes")
        except ValueError as error:
            raise UsageError(f"the check {spec.name}: {error}") from None
        self.needs = function.required_inputs - {"references"} if self.references else function.required_inputs
        self.needs |= {*self.declared.needs(self.options)}
        if "_writes" in function.private:
            self.options["_writes"] = tuple(sorted(set(grading.writes)))
        self.score: str = metric or self._score_name(spec.name)
        self.function_score = None if metric else self._function_score()
        code = [option.code for option in self.options.values() if isinstance(option, Resource)]
        self._named_tags = _tags_named(self.label, *code, "" if spec.name in BUILT_IN else _source(function))
        graders = {"judge": grading.judge, "embedder": grading.embedder}
        models = [name for need, name in graders.items() if need in function.inputs]
        parts = (spec.name, spec.negate, self.options, self.references, self.extract, self.threshold, self.score)
        # Results files hold this digest, so a part is added only for the checks that use it.
        rare = (
            self.scope,
            self.declared.revision,
            self.mean is not None and {"mean": self.mean},
            self.file and {"file": self.file},
        )
        self.identity = masked_digest(runtime.secrets.mask, *parts, models, *filter(None, rare))

    @property
    def is_custom(self) -> bool:
        """Return whether it is the user's own code, which may read any column of a case."""
        return self.spec.name == "python" or self.spec.name not in BUILT_IN

    @property
    def always_passes(self) -> bool:
        if self.negate or self.extract:
            return False
        # Your own function may return a verdict, which no threshold overrules.
        is_bare_score = self.declared.graded and not self.is_custom
        return (is_bare_score and self.threshold == 0) or self.declared.always_passes(self.options)

    @property
    def reads_every_message(self) -> bool:
        """Return whether it grades a whole conversation. A ban does so by default."""
        return not self.file and (self.scope == "all" or (self.scope is None and self._forbids_text))

    @property
    def _forbids_text(self) -> bool:
        return self.negate and self.spec.name in _FORBIDDING and not self.extract

    def validate_references(self, references: tuple[str, ...]) -> None:
        if self.declared.validate_reference:
            for reference in references:
                self.declared.validate_reference(reference, self.options)

    def apply(
        self, inputs: Mapping[str, Any], extract: Pattern | None, started: Callable[[Resource], object]
    ) -> CheckResult:
        """Run the check, and return its verdict and score. `extract` is the suite's, which made `inputs["answer"]`."""
        try:
            if self.file:  # --extract is for replies, and a file holds no reasoning to drop
                text = graded_file(inputs["reply"], self.file)
                inputs = {**inputs, "answer": text, "reply": replace(inputs["reply"], text=text)}
            arguments = self.arguments(inputs, extract, started)
            if arguments.get("answer", "") is None:
                raise Unreadable("nothing in the answer matches the extract pattern")
            result = self._held_to_threshold(read_result(self.function.call(**arguments)))
        except Unreadable as error:
            return CheckResult(False, str(error), 0.0)
        passed, reason, score, parts, label, _ = result
        reason = reason.replace("the answer", self.file, 1) if self.file else reason
        score = float(bool(passed)) if score is None else score
        if self.negate:
            return CheckResult(not passed, reason, 1 - score)
        return CheckResult(bool(passed), reason, score, parts, label)

    def arguments(
        self, inputs: Mapping[str, Any], extract: Pattern | None, started: Callable[[Resource], object]
    ) -> dict[str, Any]:
        arguments = {name: inputs[name] for name in self.function.inputs}
        if self.references:
            arguments["references"] = self.references
        if "_negated" in self.function.private:
            arguments["_negated"] = self.negate
        if "_labels" in self.function.private:
            arguments["_labels"] = inputs["_labels"]
        for name, option in self.options.items():
            arguments[name] = started(option) if isinstance(option, Resource) else option
        # An application may show the reasoning that its prompt asked for, so what is forbidden is sought there too.
        kept = [tag for tag in ALL if tag not in NATIVE] if self._forbids_text and not extract else []
        if self.file:
            arguments["answer"] = self.extract.extract(inputs["answer"]) if self.extract else inputs["answer"]
        elif "answer" in arguments and (self.extract or self._named_tags or kept):
            named = (*self._named_tags, *kept, *inputs["references"])
            arguments["answer"] = final_answer(inputs["reply"].text, self.extract or extract, *named)
        return arguments

    def part_names(self, references: tuple[str, ...]) -> Collection[str]:
        parts = None if self.negate else self.declared.parts
        return parts(self.references or references, self.options) if parts else ()

    def field_names(self, references: tuple[str, ...]) -> Collection[str]:
        """Return the paths of the JSON fields that the check compares, if it is such a check."""
        return self.part_names(references) if self.spec.name == "json_fields" else ()

    def _held_to_threshold(self, result: CheckResult) -> CheckResult:
        if result.passed is not None or result.score is None:
            return result
        passed = result.score >= self.threshold - 1e-9  # allows for rounding
        comparison = f"scored {result.score:.3f}, {'at least' if passed else 'below'} {self.threshold:g}"
        return result._replace(passed=passed, reason=f"{comparison}: {result.reason}" if result.reason else comparison)

    def _function_score(self) -> str | None:
        """Return the name of a Python check's own score, since `python` is the mean of all such checks."""
        if self.spec.name != "python":
            return None
        return f"{'not_' if self.negate else ''}{self.options['function'].name.rpartition(':')[2]}"

    def _score_name(self, name: str) -> str:
        if self.file and name in standard_names(True, True):
            name += "_file"  # the plain name stays the reply's score
        elif self.references and name in REFERENCE_SCORES:
            name += "_text"  # the plain name stays the score against the case's reference
        return f"{'not_' if self.negate else ''}{self.declared.score or name}"


def final_answer(text: str, extract: Pattern | None, *asked_about: str) -> str | None:
    """Return the part of a reply that is graded; None when the pattern does not match.

    Reasoning is dropped, unless its tag is named in the pattern or in `asked_about`.
    """
    if "<" in text or "[" in text:
        named = _tags_named(extract.source if extract else "", *asked_about)
        text = without_reasoning(text, [tag for tag in ALL if tag not in named])
    return extract.extract(text) if extract else text


def _tags_named(*texts: str) -> list[str]:
    text = " ".join(texts).lower().replace("\\", "").replace("/", "")  # an end tag counts, and so does an escaped one
    return [tag for tag in ALL if tag.lower() in text]


def _source(function: CheckFunction) -> str:
    try:
        return inspect.getsource(function.call)
    except (OSError, TypeError):  # a plugin may be compiled, or be no plain function
        return ""


def _read_options(spec: CheckSpec, function: CheckFunction) -> Options:
    readers = {**_common_options(function, verbatim="verbatim" in spec.options), **function.options}
    if _takes_scope(spec, function):
        readers["scope"] = partial(choose, choices=get_args(Scope))
        readers["file"] = read_path
    if spec.name in BUILT_IN:
        readers["mean"] = read_share
    written, main = dict(spec.options), function.declared.argument
    arguments = [value for value in (spec.argument, written.pop("value", None)) if value is not None]
    if arguments:
        if main is None or (main not in readers and not function.takes_any_option):
            raise ValueError(f"it takes no argument; its options are {', '.join(sorted(readers))}")
        if len(arguments) > 1 or main in written:
            raise ValueError(f"'{main}' is given twice; keep one")
        is_list = isinstance(arguments[0], list) and len(arguments[0]) > 1
        if is_list and spec.name in ("contains", "contains_word") and not spec.negate:
            raise ValueError("a list could mean one of the texts or all of them; write contains_any or contains_all")
        written[main] = arguments[0]
    for name, value in written.items():
        if name not in readers and (name in INPUTS or not function.takes_any_option):
            raise ValueError(f"unknown option '{name}': {did_you_mean(name, readers)}")
        try:
            written[name] = readers[name](value) if name in readers else value
        except ValueError as error:
            raise ValueError(f"'{name}' {error}") from None
    for name in function.required_options:
        if name not in written:
            cure = f"write {spec.name}:{name.upper()}" if name == main else "add that option"
            raise ValueError(f"'{name}' is missing; {cure}")
    return written


def _takes_scope(spec: CheckSpec, function: CheckFunction) -> bool:
    """Return whether the check has our options `scope` and `file`. A plugin may have its own of those names."""
    return "answer" in function.inputs and spec.name in BUILT_IN and not function.declared.compares


def _common_options(function: CheckFunction, *, verbatim: bool) -> dict[str, Reader]:
    readers: dict[str, Reader] = {"metric": _read_metric}
    if "answer" in function.inputs:
        readers["extract"] = read_pattern
    if "references" in function.inputs:
        list_reader = _read_verbatim_list if verbatim else read_list
        readers["reference"] = list_reader if function.declared.lists else read_texts
    if function.declared.graded:
        readers["threshold"] = read_share
    return readers


def _read_verbatim_list(value: object) -> tuple[str, ...]:
    """Read a list of texts, and keep the spaces around its items."""
    return read_list(value) if isinstance(value, str) else tuple(filter(None, read_texts(value))) or read_list(value)


def _read_metric(value: object) -> str:
    name = read_text(value).strip()
    if not name or "=" in name or name in RESERVED_METRICS:
        raise ValueError(f"must be a name of its own, without '=', not '{name}'")
    return name
