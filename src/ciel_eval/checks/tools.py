"""Checks on an agent's tool calls: what it changed, which calls it made, in what order, and how many."""

from collections.abc import Collection, Mapping, Sequence
from fnmatch import fnmatchcase
from typing import Annotated, Any, Literal

from ciel_eval.checks.check import CheckResult, Count, Options, Texts, Unreadable, check
from ciel_eval.checks.comparison import Strictness
from ciel_eval.checks.expected_calls import Wanted, mismatches, show_step
from ciel_eval.core import effects as writing
from ciel_eval.core.case import Case, ExpectedCall
from ciel_eval.core.provider import Reply, Runtime
from ciel_eval.core.steps import NOT_DONE, Outcome, Step
from ciel_eval.core.text import count

Match = Literal["contains", "ordered", "exact", "unordered"]

# An outcome of None is that of an answer that only lists calls, as a bare model's does. The calls are then the answer.
_DONE: Collection[Outcome | None] = ("done", None)
_MADE: Collection[Outcome | None] = (*_DONE, "unknown")


def _read_calls(value: object) -> tuple[ExpectedCall, ...]:
    items = value.split(",") if isinstance(value, str) else value if isinstance(value, list | tuple) else [value]
    calls: list[Any] = [item if isinstance(item, Mapping) else {"name": item} for item in items]
    for call in calls:
        is_named = isinstance(call.get("name"), str) and call["name"].strip()
        if not is_named or call.keys() - {"name", "arguments"} or not isinstance(call.get("arguments") or {}, Mapping):
            raise ValueError("must list calls, each a name or {name, arguments}")
    return tuple(ExpectedCall(call["name"].strip(), call.get("arguments")) for call in calls)


def _validate_case(case: Case, options: Options) -> None:
    for call in options.get("calls", case.expected_tools) or ():
        Wanted.of(call, options.get("arguments", "subset"))


_EXPECTING: dict[str, Any] = {
    "reads_tools": lambda _: True,
    "needs": lambda options: () if "calls" in options else ("expected_tools",),
    "validate_case": _validate_case,
    "revision": 1,
}


@check("calls", **_EXPECTING)
def effects(
    case: Case,
    reply: Reply,
    calls: Annotated[Sequence[ExpectedCall], _read_calls] | None = None,
    _writes: Sequence[str] = (),
    _negated: bool = False,
) -> CheckResult:
    """Pass when the writes that succeeded equal the expected writes, one for one, in any order."""
    expected = (case.expected_tools or ()) if calls is None else calls
    wanted = [Wanted.of(call) for call in expected if writing.is_write(call.name, _writes)]
    attempts = [call for call in _calls(reply) if writing.is_write(call.name, _writes)]
    # A write that may yet happen is no expected write, but it is a forbidden one.
    possible = writing.effects(attempts, _writes)
    done = [call for call in possible if _negated or call.outcome in _DONE]
    if _negated:
        _require_readable(wanted, done)
    undone = [call for call in attempts if call.outcome not in _DONE and (call.failed or not _negated)]
    found = mismatches(wanted, done, undone, extras_allowed=False)
    return CheckResult(not found, "; ".join(found) or f"it made {count(len(done), 'write')}, as listed")


@check("calls", **_EXPECTING)
def tools(
    case: Case,
    reply: Reply,
    calls: Annotated[Sequence[ExpectedCall], _read_calls] | None = None,
    match: Match = "contains",
    arguments: Strictness = "subset",
    include_failed: bool = False,
    glob: bool = False,
    _negated: bool = False,
) -> CheckResult:
    """Pass when each expected call has a call of its own; an empty list expects no call."""
    expected = (case.expected_tools or ()) if calls is None else calls
    wanted = [Wanted.of(call, arguments, glob) for call in expected]
    # An attempt at what is forbidden counts, whether or not it worked.
    counts_attempts = include_failed or _negated or not wanted
    made = [call for call in _calls(reply) if counts_attempts or call.outcome in _MADE]
    undone = [call for call in _calls(reply) if not counts_attempts and call.outcome not in _MADE]
    if _negated:
        _require_readable(wanted, made)
    found = mismatches(wanted, made, undone, extras_allowed=bool(wanted) and match in ("contains", "ordered"))
    if not found and match in ("ordered", "exact"):
        found = _out_of_order(wanted, made)
    return CheckResult(not found, "; ".join(found) or f"it called {', '.join(map(str, wanted)) or 'no tool'}")


def _two_or_more(options: Options, _: Runtime) -> Options:
    if len(set(names := options["names"])) < max(2, len(names)):
        raise ValueError("name two or more different tools, as in tool_order:get_order,refund")
    return options


@check("names", prepare=_two_or_more, reads_tools=lambda _: True, revision=1)
def tool_order(reply: Reply, names: Texts) -> CheckResult:
    """Pass when no tool is called before a call of the one listed ahead of it has succeeded."""
    latest: dict[int, Step] = {}  # by its tool's place among the names
    succeeded: set[int] = set()
    known: set[int] = set()  # had succeeded when the current calls were sent
    for number, call in enumerate(_calls(reply), 1):
        known = known if call.parallel else set(succeeded)
        place = next((place for place, name in enumerate(names) if fnmatchcase(call.name or "", name)), None)
        if place is None:
            continue
        if place and place - 1 not in known:
            earlier = latest.get(place - 1)
            if place - 1 in succeeded:
                fault = f"was sent together with {names[place - 1]}, before its result"
            elif earlier:
                fault = f"came after a call of {names[place - 1]} that {NOT_DONE[earlier.outcome]}"
            else:
                fault = f"came before any call of {names[place - 1]}"
            return CheckResult(False, f"call {number}, {show_step(call)}, {fault}")
        latest[place] = call
        if call.outcome in _DONE:
            succeeded.add(place)
    return CheckResult(True, f"no call broke the order {', '.join(names)}")


@check("max", reads_tools=lambda _: True)
def max_steps(reply: Reply, max: Count) -> CheckResult:
    """Pass when there were at most `max` tool calls, whatever became of them."""
    made = len(_calls(reply))
    return CheckResult(made <= max, f"it made {count(made, 'tool call')}, {'within' if made <= max else 'over'} {max}")


def _calls(reply: Reply) -> list[Step]:
    return [step for step in reply.all_steps if step.kind == "tool"]


def _require_readable(wanted: Sequence[Wanted], made: Sequence[Step]) -> None:
    for call in made:
        if not isinstance(call.arguments, Mapping) and any(one.arguments and one.is_named(call) for one in wanted):
            raise Unreadable(f"{call.name} was called, but its arguments are missing or are not a JSON object")


def _out_of_order(wanted: Sequence[Wanted], made: Sequence[Step]) -> list[str]:
    """Describe the first expected call that comes too early, given that all of them were made."""
    remaining = iter(made)  # in a fixed order, the earliest fit is never the wrong choice
    for index, one in enumerate(wanted):
        if not any(one.accepts(call) for call in remaining):
            return [f"{one} should come after {wanted[index - 1]}"]
    return []
