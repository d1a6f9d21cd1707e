"""One question of a suite, and what a right answer to it looks like."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import astuple, dataclass, field
from typing import Any
from unicodedata import normalize

from ciel_eval.core.checkspec import CheckSpec
from ciel_eval.core.digest import digest
from ciel_eval.core.steps import Step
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
_REFERENCE_WORDS = "truth gold best ideal expect correct answer label solution output"


@dataclass(frozen=True, slots=True)
class CaseFile:
    """A file that comes with a case. Its bytes stay on disk, and `files.read_case_file` fetches them."""

    name: str  # as the dataset writes it
    path: str  # from the folder that the run began in
    media_type: str
    size: int
    sha256: str

    @property
    def is_image(self) -> bool:
        return self.media_type in ("image/png", "image/jpeg", "image/gif", "image/webp")

    @property
    def is_visual(self) -> bool:
        """Return whether a model can be shown it."""
        return self.is_image or self.media_type == "application/pdf"


@dataclass(frozen=True, slots=True)
class Message:
    role: str
    content: str
    calls: tuple[Step, ...] = ()  # the tools that an assistant's message called, with their results
    files: tuple[CaseFile, ...] = field(default=(), kw_only=True)  # the pictures and PDFs that a user's message shows

    def identity(self) -> tuple[object, ...]:
        """Return the parts of the message that go into a digest. For plain text, those are the role and the content."""
        calls = [(call.name, call.arguments, call.text, call.failed) for call in self.calls]
        return self.role, self.content, *calls, *(file.sha256 for file in self.files)


@dataclass(frozen=True, slots=True)
class ExpectedCall:
    name: str
    arguments: Any = None  # a mapping as it was written, matchers and all; None accepts any


@dataclass(frozen=True, slots=True)
class DialogueTurn:
    """What the user says next, and what the reply to it is held to."""

    say: str
    expected: str | tuple[str, ...] | None = None
    checks: tuple[CheckSpec, ...] = ()
    expected_tools: tuple[ExpectedCall, ...] | None = None


@dataclass(frozen=True, slots=True)
class Simulation:
    """A model plays the user."""

    goal: str
    max_turns: int = 10


@dataclass(frozen=True, slots=True)
class Location:
    """Where a case is written. `file` is the path as the user gave it; `line` counts from 1."""

    file: str
    line: int | None = None

    def __str__(self) -> str:
        return self.file if self.line is None else f"{self.file}:{self.line}"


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
    begun: tuple[Message, ...] = ()  # calls already made for the query, with results; the answer goes on from them
    expected_tools: tuple[ExpectedCall, ...] | None = None  # empty expects no call
    dialogue: tuple[DialogueTurn, ...] = ()  # `query` repeats what its first turn says
    simulate: Simulation | None = None  # `query` is the user's first message, or empty to leave it to the model
    tool_results: Mapping[str, Any] = field(default_factory=dict)  # by tool, what it returns to a bare model
    recorded_steps: tuple[Step, ...] | None = None  # a whole run that came with the dataset
    expected_context: tuple[str, ...] | None = None  # the ids or texts of the passages that retrieval should find
    known_failure: str | None = None  # why the case is set aside
    tools_in_order: bool = False  # `expected_tools` is a trajectory
    files: tuple[CaseFile, ...] = ()
    # The keys of its record that look like expectations and fed no field, each with what to tell the user.
    unread: tuple[tuple[str, str], ...] = ()

    @property
    def references(self) -> tuple[str, ...]:
        """Return the acceptable answers; empty when the case names none."""
        reference = self.expected if self.gold is None else self.gold
        return (reference,) if isinstance(reference, str) else reference or ()

    def has_only_guards(self, suite_checks: Sequence[CheckSpec]) -> bool:
        """Return whether guards alone took the place of exact_match for a reference of the case or of a turn."""
        own = [self.checks] if self.references and (self.checks or suite_checks) else []
        own += [turn.checks for turn in self.dialogue if turn.expected is not None and turn.checks]
        return any(all(check.is_guard for check in (*suite_checks, *checks)) for checks in own)

    def expectations(self) -> dict[object, object]:
        """Return each thing that an answer is held to, keyed by where it is written."""
        parts: dict[object, object] = {
            "references": set(self.references) or None,
            "calls": self.expected_tools,
            "passages": self.expected_context,
        }
        for number, turn in enumerate(self.dialogue):
            parts |= {(number, "expected"): turn.expected, (number, "calls"): turn.expected_tools}
        return {name: part for name, part in parts.items() if part is not None}

    @property
    def visual_files(self) -> tuple[CaseFile, ...]:
        return tuple(file for file in self.files if file.is_visual)

    @property
    def context_text(self) -> str | None:
        return None if self.context is None else "\n\n".join(self.context)

    @property
    def variables(self) -> dict[str, Any]:
        """Return what a template can name, besides the query and the context."""
        return {**self.metadata, **self.vars}

    @property
    def place(self) -> str:
        """Return how an error message points at this case."""
        return str(self.location) if self.location else f"case '{self.id}'"

    def reference_cure(self) -> str:
        """Say how to give the case a reference. It is usually there, under a name that we do not know."""
        columns = [
            path
            for key, value in self.variables.items()
            for path in ([f"{key}.{part}" for part in value] if isinstance(value, Mapping) else [key])
        ]
        if not columns:
            return "give the cases an 'expected'"
        right = [column for column in columns if not re.search("incorrect|wrong", column, re.IGNORECASE)]
        likely = (column for word in _REFERENCE_WORDS.split() for column in right if word in column.lower())
        header, listed = one_line(next(likely, "HEADER"), 60), one_line(", ".join(columns), 300)
        return f"if one of its columns ({listed}) is the reference, pass --column 'expected={header}'"

    def inputs_digest(self) -> str:
        """Digest what the case asks. This is the id of a case that has none of its own."""
        texts = [normalize("NFC", text) for text in (self.query, *(self.context or ()))]
        says, simulate = [turn.say for turn in self.dialogue], self.simulate and astuple(self.simulate)
        begun = [message.identity() for message in self.begun]
        optional = _used(
            begun=begun or None,
            dialogue=says or None,
            simulate=simulate,
            tool_results=self.tool_results or None,
            files=[file.sha256 for file in self.files] or None,
        )
        return digest(texts, [turn.identity() for turn in self.turns], self.vars, *optional)

    def fingerprint(self) -> str:
        """Digest what the case asks and expects. Results files hold this, so its recipe must not change."""
        turns = [(turn.expected, _calls(turn.expected_tools)) for turn in self.dialogue]
        passages = None if self.expected_context == self.context else self.expected_context
        optional = _used(
            expected_tools=_calls(self.expected_tools),
            dialogue=turns or None,
            expected_context=passages,
            tools_in_order=self.tools_in_order or None,
        )
        return digest(self.inputs_digest(), sorted(self.references), *optional)


def _used(**parts: object) -> list[tuple[str, object]]:
    """Leave out the fields that a case does not use, so that adding a field changes no stored digest."""
    return [(name, part) for name, part in parts.items() if part is not None]


def _calls(calls: tuple[ExpectedCall, ...] | None) -> list[tuple[str, Any]] | None:
    return None if calls is None else [(call.name, call.arguments) for call in calls]
