"""One question of a suite, and what a right answer to it looks like."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any
from unicodedata import normalize

from ciel_eval.core.checkspec import CheckSpec
from ciel_eval.core.digest import digest
from ciel_eval.core.text import one_line

# The roles that can be sent, by the names that files give them.
ROLES = {
    "system": "system",
    "developer": "system",
    "user": "user",
    "human": "user",
    "assistant": "assistant",
    "ai": "assistant",
}
# Words in a column's name that suggest it holds the right answer, the likeliest first.
_REFERENCE_WORDS = (
    "truth",
    "gold",
    "best",
    "ideal",
    "expect",
    "correct",
    "answer",
    "label",
    "solution",
    "output",
)


@dataclass(frozen=True, slots=True)
class Message:
    role: str
    content: str


@dataclass(frozen=True, slots=True)
class Location:
    """Where a case is written. `file` is the path as the user gave it; `line` counts from 1."""

    file: str
    line: int | None = None

    def __str__(self) -> str:
        return self.file if self.line is None else f"{self.file}:{self.line}"


@dataclass(frozen=True, slots=True)
class Rereading:
    """How the first release read a record that is read differently today, so that its baselines still pair."""

    fingerprint: str
    checks_digest: str
    metadata_digest: str
    differences: tuple[str, ...]  # in our own words: they quote nothing of the case


@dataclass(slots=True)
class Case:
    id: str
    query: str
    expected: str | tuple[str, ...] | None = None  # a tuple lists acceptable answers
    gold: str | tuple[str, ...] | None = None  # overrides `expected` as the reference
    context: tuple[str, ...] | None = None
    turns: tuple[Message, ...] = ()  # the conversation before the query
    vars: Mapping[str, Any] = field(default_factory=dict)
    metadata: Mapping[str, Any] = field(default_factory=dict)
    tags: tuple[str, ...] = ()
    critical: bool = False
    checks: tuple[CheckSpec, ...] = ()  # on top of the suite's
    recorded: str | None = None  # an answer that came with the dataset
    location: Location | None = None
    recorded_tools: tuple[tuple[str, Any], ...] | None = None  # each call's name and arguments; None is unknown
    rereading: Rereading | None = None

    @property
    def references(self) -> tuple[str, ...]:
        """The acceptable answers; empty when the case names none."""
        reference = self.expected if self.gold is None else self.gold
        return (reference,) if isinstance(reference, str) else reference or ()

    @property
    def context_text(self) -> str | None:
        return None if self.context is None else "\n\n".join(self.context)

    @property
    def variables(self) -> dict[str, Any]:
        """What a template can name, besides the query and the context."""
        return {**self.metadata, **self.vars}

    @property
    def place(self) -> str:
        """How an error message points at this case."""
        return str(self.location) if self.location else f"case '{self.id}'"

    def reference_cure(self) -> str:
        """What to tell a user whose case has no reference: it is usually there, under a name that we do not know."""
        columns = [
            path
            for key, value in self.variables.items()
            for path in ([f"{key}.{part}" for part in value] if isinstance(value, Mapping) else [key])
        ]
        if not columns:
            return "give the cases an 'expected'"
        right = [column for column in columns if not re.search("incorrect|wrong", column, re.IGNORECASE)]
        likely = (column for word in _REFERENCE_WORDS for column in right if word in column.lower())
        header, listed = one_line(next(likely, "HEADER"), 60), one_line(", ".join(columns), 300)
        return f"if one of its columns ({listed}) is the reference, pass --column 'expected={header}'"

    def inputs_digest(self) -> str:
        """The identity of a case that has no id."""
        texts = [normalize("NFC", text) for text in (self.query, *(self.context or ()))]
        return digest(texts, [(turn.role, turn.content) for turn in self.turns], self.vars)

    def fingerprint(self) -> str:
        """Changes when the case is edited: its inputs or its reference."""
        return digest(self.inputs_digest(), sorted(self.references))
