"""Checks on an agent's tool calls: what it changed, which calls it made, in what order, and how many."""

from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Annotated, Any, Literal

from ciel_eval.checks.arguments import Matcher, Strictness, faults, show_call, with_matchers
from ciel_eval.checks.check import CheckResult, Count, Options, Texts, Unreadable, check
from ciel_eval.core import effects as writing
from ciel_eval.core.case import Case, ExpectedCall
from ciel_eval.core.provider import Reply, Runtime
from ciel_eval.core.steps import Step
from ciel_eval.core.text import count

Match = Literal["contains", "ordered", "exact", "unordered"]
_MOST_FAULTS = 3  # named for one call


@dataclass(frozen=True, slots=True)
class _Wanted:
    """An expected call, and how closely it must be met."""

    name: str
    arguments: Any  # None accepts any
    exact: bool
    glob: bool

    @classmethod
    def of(cls, call: ExpectedCall, strictness: Strictness = "subset", glob: bool = False) -> "_Wanted":
        try:
            arguments = with_matchers(call.arguments) if strictness == "subset" else call.arguments
        except ValueError as error:
            raise ValueError(f"in the arguments of {call.name}, {error}") from None
        if isinstance(arguments, Matcher) and not arguments.one_of:
            raise ValueError(f"in the arguments of {call.name}, the matcher must stand under an argument's name")
        return cls(call.name, arguments, strictness == "exact", glob)

    def is_named(self, call: Step) -> bool:
        return fnmatchcase((call.name or "").lower(), self.name.lower()) if self.glob else call.name == self.name

    def faults(self, call: Step) -> list[str]:
        if self.arguments is None:
            return []
        return list(faults({} if call.arguments is None else call.arguments, self.arguments, exact=self.exact))

    def accepts(self, call: Step) -> bool:
        return self.is_named(call) and not self.faults(call)

    def __str__(self) -> str:
        return show_call(self.name, self.arguments)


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
        _Wanted.of(call, options.get("arguments", "subset"))


_EXPECTING: dict[str, Any] = {
    "reads_tools": lambda _: True,
    "needs": lambda options: () if "calls" in options else ("expected_tools",),
    "validate_case": _validate_case,
}


@check("calls", **_EXPECTING)
def effects(
    case: Case,
    reply: Reply,
    calls: Annotated[Sequence[ExpectedCall], _read_calls] | None = None,
    _writes: Sequence[str] = (),
    _negated: bool = False,
) -> CheckResult:
    """The writes that succeeded equal the expected writes, one for one, in any order."""
    expected = (case.expected_tools or ()) if calls is None else calls
    wanted = [_Wanted.of(call) for call in expected if writing.is_write(call.name, _writes)]
    made = writing.effects(reply.all_steps, _writes)
    if _negated:
        _require_readable(wanted, made)
    found = _unpaired(wanted, made, _failed(reply), extras_allowed=False)
    return CheckResult(not found, "; ".join(found) or f"it made {count(len(made), 'write')}, as listed")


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
    """Each expected call has a call of its own. An empty list expects none."""
    expected = (case.expected_tools or ()) if calls is None else calls
    wanted = [_Wanted.of(call, arguments, glob) for call in expected]
    # An attempt at what is forbidden counts, whether or not it worked.
    made = [call for call in _calls(reply) if include_failed or _negated or not wanted or not call.failed]
    if _negated:
        _require_readable(wanted, made)
    found = _unpaired(wanted, made, _failed(reply), extras_allowed=bool(wanted) and match in ("contains", "ordered"))
    if not found and match in ("ordered", "exact"):
        found = _out_of_order(wanted, made)
    return CheckResult(not found, "; ".join(found) or f"it called {', '.join(map(str, wanted)) or 'no tool'}")


def _two_or_more(options: Options, _: Runtime) -> Options:
    if len(set(names := options["names"])) < max(2, len(names)):
        raise ValueError("name two or more different tools, as in tool_order:get_order,refund")
    return options


@check("names", prepare=_two_or_more, reads_tools=lambda _: True)
def tool_order(reply: Reply, names: Texts) -> CheckResult:
    """No tool is called before the first call of the one that is listed ahead of it."""
    seen: set[int] = set()
    for number, call in enumerate(_calls(reply), 1):
        for place, name in enumerate(names):
            if fnmatchcase(call.name or "", name):
                if place and place - 1 not in seen:
                    shown = show_call(call.name or "", call.arguments)
                    return CheckResult(False, f"call {number}, {shown}, came before any call of {names[place - 1]}")
                seen.add(place)
                break
    return CheckResult(True, f"no call broke the order {', '.join(names)}")


@check("max", reads_tools=lambda _: True)
def max_steps(reply: Reply, max: Count) -> CheckResult:
    made = len(_calls(reply))
    return CheckResult(made <= max, f"it made {count(made, 'tool call')}, {'within' if made <= max else 'over'} {max}")


def _calls(reply: Reply) -> list[Step]:
    return [step for step in reply.all_steps if step.kind == "tool"]


def _failed(reply: Reply) -> list[Step]:
    return [call for call in _calls(reply) if call.failed]


def _require_readable(wanted: Sequence[_Wanted], made: Sequence[Step]) -> None:
    for call in made:
        if not isinstance(call.arguments, Mapping) and any(one.arguments and one.is_named(call) for one in wanted):
            raise Unreadable(f"{call.name} was called, but its arguments are missing or are not a JSON object")


def pair_up(fitting: Sequence[Sequence[int]]) -> dict[int, int]:
    """A largest matching, as {call: expected call}, given the calls that fit each expected one.

    Taking the first fit is not enough: a loose expectation could take the only call that a strict one accepts.
    """
    owners: dict[int, int] = {}
    held: dict[int, int] = {}
    for start in range(len(fitting)):
        reached_from: dict[int, int] = {}
        queue, free = deque([start]), None
        while queue and free is None:
            seeker = queue.popleft()
            for call in fitting[seeker]:
                if call not in reached_from:
                    reached_from[call] = seeker
                    if call not in owners:
                        free = call
                        break
                    queue.append(owners[call])
        while free is not None:  # each expected call on the path moves on to the next call
            seeker = owners[free] = reached_from[free]
            held[seeker], free = free, held.get(seeker)
    return owners


def _unpaired(
    wanted: Sequence[_Wanted], made: Sequence[Step], failed: Sequence[Step], *, extras_allowed: bool
) -> list[str]:
    """Which calls are different, missing or extra."""
    owners = pair_up([[index for index, call in enumerate(made) if one.accepts(call)] for one in wanted])
    paired = set(owners.values())
    missing = {index: one for index, one in enumerate(wanted) if index not in paired}
    spare = {index: call for index, call in enumerate(made) if index not in owners}
    found = []
    near_misses = [
        (one.faults(call), left, right)
        for left, one in missing.items()
        for right, call in spare.items()
        if one.is_named(call)
    ]
    for differences, left, right in sorted(near_misses, key=lambda miss: len(miss[0])):
        if left in missing and right in spare:
            del missing[left]
            more = f" and {len(differences) - _MOST_FAULTS} more" if len(differences) > _MOST_FAULTS else ""
            found.append(f"{spare.pop(right).name} is different: {', '.join(differences[:_MOST_FAULTS])}{more}")
    for one in missing.values():
        attempt = next((call for call in failed if call not in made and one.accepts(call)), None)
        found.append(f"{one} was called, but failed" if attempt else f"{one} is missing")
    if not extras_allowed:
        found += [f"{show_call(call.name or '', call.arguments)} is extra" for call in spare.values()]
    return found


def _out_of_order(wanted: Sequence[_Wanted], made: Sequence[Step]) -> list[str]:
    """For calls that are all there. In a fixed order, the earliest fit is never the wrong choice."""
    remaining = iter(made)
    for index, one in enumerate(wanted):
        if not any(one.accepts(call) for call in remaining):
            return [f"{one} should come after {wanted[index - 1]}"]
    return []
