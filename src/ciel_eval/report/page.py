"""Turns a template under web/ into one file that needs no network and can reach none."""

import base64
import hashlib
import json
import re
from collections.abc import Iterator
from functools import cache
from importlib.resources import files

from jinja2 import Environment, FunctionLoader, StrictUndefined
from markupsafe import Markup

from ciel_eval.core.text import printable

_NOTHING = "'none'"
# Right-to-left text is full of embeddings and isolates. An override, which reverses letters, is not among them.
_DIRECTION_MARKS = re.compile("[\u202a-\u202c\u2066-\u2069]")


def page_parts(name: str, scripts: tuple[str, ...] = (), **values: object) -> Iterator[str]:
    """Fill NAME.html and inline its styles and scripts. The page's policy admits those by their hash, and no more."""
    style = _asset("base.css") + _asset(f"{name}.css")
    script = "".join(map(_asset, scripts))
    policy = (
        f"default-src 'none'; base-uri 'none'; form-action 'none'; style-src {_hash(style)}; "
        f"img-src data:; script-src {_hash(script) if script else _NOTHING}; require-trusted-types-for 'script'"
    )
    page = _templates().get_template(f"{name}.html")
    parts = page.generate(values, style=Markup(style), script=Markup(script), policy=Markup(policy))
    yield from (printable(_DIRECTION_MARKS.sub("", str(part))) for part in parts)
    yield "\n"


@cache
def _templates() -> Environment:
    templates = Environment(
        loader=FunctionLoader(_asset), autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    templates.policies.update({"json.dumps_function": _json, "json.dumps_kwargs": {}})
    return templates


def _json(data: object) -> str:
    """Write JSON that keeps direction marks, as escapes: the scripts put each text in a box of its own."""
    text = json.dumps(data, ensure_ascii=False, separators=(",", ":"))
    text = _DIRECTION_MARKS.sub(lambda mark: f"\\u{ord(mark[0]):x}", text)
    return printable(text).replace("\n", r"\n")  # it turns Unicode's line separators into line breaks


def _asset(name: str) -> str:
    return (files("ciel_eval.report") / "web" / name).read_text("utf-8")


def _hash(source: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"
