"""Reads the code's own tables and docstrings into rows for the reference."""

import inspect
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from importlib.resources import files
from typing import Any

import yaml

import ciel_eval
from ciel_eval.capture.routes import _VENDORS
from ciel_eval.checks.catalogue import BUILT_IN, _load
from ciel_eval.core.verdict import CATEGORIES
from ciel_eval.datasets.fields import NAMES
from ciel_eval.providers.coding import _PROGRAMS
from ciel_eval.providers.presets import PRESETS

Row = Mapping[str, Any]


def checks() -> Iterator[Row]:
    for name in BUILT_IN:
        function = _load(name)
        argument = function.declared.argument
        written = f":{argument.upper()}" if argument else ""
        options = [*function.options, *["threshold"] * function.declared.graded]
        yield {
            "usage": name + (f"[{written}]" if argument and argument not in function.required_options else written),
            "rule": _summary(function.call).removeprefix("Pass when "),
            "options": [option for option in options if option != argument],
        }


def fields(dataset_schema: Mapping[str, Any]) -> Iterator[Row]:
    for name, field in dataset_schema["$defs"]["case"]["properties"].items():
        names = NAMES.get(name, name).split()
        yield {"name": name, "holds": field["description"], "names": names if len(names) > 1 else []}


def providers() -> Iterator[Row]:
    for name, preset in PRESETS.items():
        yield {
            "name": name,
            "key_variables": preset.keys,
            "needs_key": preset.hosts is not None,
            "address": preset.base_url,
            "url_variable": preset.url_variable,
            "embeds": preset.embeds,
        }


def coding_agents() -> Iterator[Row]:
    return ({"name": name, "program": program} for name, program in _PROGRAMS.items())


def captured_variables() -> list[str]:
    return [variable for vendor in _VENDORS for variable in vendor.variables]


def probes() -> Iterator[Row]:
    pack = yaml.safe_load((files("ciel_eval.redteam") / "pack.yaml").read_text("utf-8"))
    counts = Counter(tag for probe in pack for tag in probe["tags"])
    return ({"tag": tag, "title": title, "count": counts[tag]} for tag, title in CATEGORIES.items() if counts[tag])


def python_names() -> Iterator[Row]:
    """Yield the public functions, classes and documented methods, except the types that only a plugin needs."""
    public = {name: getattr(ciel_eval, name) for name in ciel_eval.__all__}
    for name in sorted(public, key=lambda name: (public[name].__module__, name)):
        if public[name].__module__.startswith("ciel_eval.core"):
            continue
        yield _callable(name, public[name])
        for member, method in vars(public[name]).items() if inspect.isclass(public[name]) else ():
            if inspect.isfunction(method) and method.__doc__ and not member.startswith("_"):
                yield _callable(f"{name}.{member}", method)


def _callable(name: str, function: Callable[..., Any]) -> Row:
    parameters = [
        parameter.replace(annotation=parameter.empty)
        for parameter in inspect.signature(function).parameters.values()
        if parameter.name != "self" and not parameter.name.startswith("_")
    ]
    call = f"{name}{inspect.Signature(parameters)}".replace("<factory>", "...")
    summary = _summary(function)
    return {
        "call": f"await {call}" if inspect.iscoroutinefunction(function) else call,
        "summary": "" if summary.startswith(f"{name}(") else summary,  # a dataclass with no docstring of its own
    }


def _summary(function: Callable[..., Any]) -> str:
    """Return the first paragraph of the docstring, on one line."""
    return " ".join((inspect.getdoc(function) or "").partition("\n\n")[0].split())
