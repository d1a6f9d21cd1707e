"""Lines up an agent's steps with the baseline's, and says where they diverge."""

import json
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher
from typing import Any, Literal

from ciel_eval.core.answer import Answer
from ciel_eval.core.effects import call_key, effects, is_write, without
from ciel_eval.core.steps import NOT_DONE, Step, split_turns
from ciel_eval.core.text import count, excerpts, shorten

# Two runs seldom use the same words, so only calls differ: a message or a result that is not the same is "reworded",
# even where one side has none. A call that both sides make, at different points, has a "moved" row at each.
Change = Literal["same", "reworded", "moved", "changed", "gone", "new"]
Aligned = tuple[Step | None, Step | None, Change]

_Key = Callable[[Step], Hashable | None]  # steps with equal keys can be paired; None pairs with nothing

_WINDOW = 200  # steps that are compared at once; the work grows with their square
_STEPS_AROUND = 2
_SPEAKERS = {"user": "user", "assistant": "agent"}
_HELD_UP: Mapping[str | None, str] = {"denied": " [denied]", "pending": " [pending]", "unknown": " [no result]"}


@dataclass(frozen=True, slots=True)
class StepRow:
    before: Step | None
    now: Step | None
    change: Change
    is_write: bool = False

    @property
    def differs(self) -> bool:
        return self.change not in ("same", "reworded")


@dataclass(frozen=True, slots=True)
class StepDiff:
    rows: Sequence[StepRow]  # with no baseline answer, each holds only `now`, and is "same"
    summary: Sequence[tuple[str, str]]  # our words, and the text that they are about; the writes first
    failed_turn: range | None = None  # the rows of the first turn of a dialogue that failed


def step_diff(earlier: Answer | None, answer: Answer, writes: Sequence[str]) -> StepDiff | None:
    """Line up an answer's steps with the baseline's. Return None for plain answers, whose text says it all."""
    before, now = _visible(earlier), _visible(answer)
    if all(step.kind == "assistant" for step in (*before, *now)):
        return None
    compared = earlier is not None and not (answer.error and not now)
    aligned: list[Aligned] = _align(before, now) if compared else [(None, step, "same") for step in now]
    rows = [
        StepRow(old, new, change, any(step and is_write(step.name, writes) for step in (old, new)))
        for old, new, change in aligned
    ]
    turn = min((f.turn for f in answer.grade.findings if f.turn and not f.passed), default=None)
    summary = list(_summary(rows, effects(before, writes), effects(now, writes))) if compared else []
    if turn and (said := next(iter(split_turns(now)[turn - 1 : turn]), None)):
        summary.insert(0, (f"Turn {turn} failed", said[0].text or ""))
    return StepDiff(rows, summary, _rows_of_turn(rows, turn)) if rows else None


def describe(step: Step) -> str:
    """Write a step as one line: `refund(order=42) → done`, `user: Refund it.`"""
    if step.kind != "tool":
        return f"{_SPEAKERS[step.kind]}: {step.text or ''}"
    outcome = f" {'✗' if step.failed else '→'} {step.text}" if step.text else " ✗" * step.failed
    return call_text(step) + outcome


def call_text(call: Step) -> str:
    """Write a call, with who made it and what held it up: `ask_billing › refund(order=42) [pending]`."""
    arguments = "" if call.arguments is None else _json(call.arguments)
    if isinstance(call.arguments, Mapping):
        arguments = ", ".join(f"{name}={_json(value)}" for name, value in call.arguments.items())
    maker = f"{call.delegate} › " if call.delegate else ""
    return f"{maker}{call.name}({arguments}){_HELD_UP.get(call.outcome, '')}"


def patch_lines(diff: StepDiff, width: int, most: int) -> list[str]:
    """Write the rows as the lines of a patch, keeping the `most` that matter most."""
    rows, shown = diff.rows, _most_telling(diff, most)
    lines, last = [], -1
    for place in [*sorted(shown), len(rows)]:
        if place > last + 1:
            lines.append(f"  … {count(place - last - 1, 'step')}")
        if place < len(rows):
            lines += _row_lines(rows[place], width, in_full=place == len(rows) - 1 or place in (diff.failed_turn or ()))
        last = place
    return lines


def _visible(answer: Answer | None) -> list[Step]:
    return [step for step in answer.reply.all_steps if step.kind != "model"] if answer else []


def _align(before: list[Step], now: list[Step]) -> list[Aligned]:
    """Pair equal calls first, then other calls of one tool, then equal messages, and then any two of a speaker."""
    calls = {id(step): (call_key(step), NOT_DONE.get(step.outcome)) for step in (*before, *now) if step.kind == "tool"}

    def call(step: Step) -> Hashable | None:
        return calls.get(id(step))

    old, new = (Counter(map(call, side)) for side in (before, now))

    def tool(step: Step) -> str | None:
        """Key a call by its tool, unless both sides make it equally often: then it has at most moved."""
        return step.name if (key := call(step)) and old[key] != new[key] else None

    keys: list[_Key] = [
        call,
        tool,
        lambda step: None if step.kind == "tool" else (step.kind, step.text),
        lambda step: None if step.kind == "tool" else step.kind,
    ]
    pairs = list(_paired(before, now, keys))
    gone = Counter(call(was) for was, step in pairs if was and not step)
    moved = gone & Counter(call(step) for was, step in pairs if step and not was)
    moves = {"gone": moved, "new": moved.copy()}

    def change(was: Step | None, step: Step | None) -> Change:
        if was and step:
            return "changed" if call(was) != call(step) else "same" if was.text == step.text else "reworded"
        alone, side = was or step, "gone" if was else "new"
        if not (alone and (key := call(alone))):
            return "reworded"
        moves[side][key] -= 1
        return "moved" if moves[side][key] >= 0 else "gone" if was else "new"

    return [(was, step, change(was, step)) for was, step in pairs]


def _paired(before: list[Step], now: list[Step], keys: Sequence[_Key]) -> Iterator[tuple[Step | None, Step | None]]:
    """Pair steps by the first key, and those that lie between two pairs by the next. Both sides keep their order."""
    if not (before and now and keys):
        yield from ((step, None) for step in before)
        yield from ((None, step) for step in now)
        return
    i = j = 0
    for next_i, next_j in _matches(before, now, keys[0]):
        yield from _paired(before[i:next_i], now[j:next_j], keys[1:])
        yield before[next_i], now[next_j]
        i, j = next_i + 1, next_j + 1
    yield from _paired(before[i:], now[j:], keys[1:])


def _matches(before: list[Step], now: list[Step], key: _Key) -> Iterator[tuple[int, int]]:
    old, new = ([(at, found) for at, step in enumerate(side) if (found := key(step))] for side in (before, now))
    for start in range(0, min(len(old), len(new)), _WINDOW):
        left, right = ([found for _, found in side[start : start + _WINDOW]] for side in (old, new))
        for a, b, size in SequenceMatcher(None, left, right, autojunk=False).get_matching_blocks():
            yield from ((old[start + a + n][0], new[start + b + n][0]) for n in range(size))


def _summary(rows: Sequence[StepRow], before: list[Step], now: list[Step]) -> Iterator[tuple[str, str]]:
    gone, new = without(before, now), without(now, before)
    has_other_effects = bool(gone or new)
    unpaired: dict[str | None, deque[Step]] = defaultdict(deque)
    for call in new:
        unpaired[call.name].append(call)
    for old in gone:
        if unpaired[old.name]:
            yield "Write changed", _changed_call(old, unpaired[old.name].popleft())
        else:
            yield "Write no longer made", call_text(old)
    yield from (("New write", call_text(call)) for calls in unpaired.values() for call in calls)
    place, row = next(((place, row) for place, row in enumerate(rows, 1) if row.differs), (0, None))
    if row and row.is_write and row.change != "moved" and has_other_effects:  # it is one of those just named
        return
    if row and row.before and row.now:
        yield f"First difference, at step {place}", _changed_call(row.before, row.now)
    elif row and (step := row.before or row.now):
        how = "moved" if row.change == "moved" else "no longer called" if row.before else "new"
        yield f"First difference, at step {place}", f"{how}: {call_text(step)}"


def _changed_call(before: Step, now: Step) -> str:
    moves = list(_changed_arguments(before.arguments or {}, now.arguments or {}, ""))
    outcome = "it fails now" if now.outcome == "failed" else f"it {NOT_DONE.get(now.outcome, 'succeeds now')}"
    return f"{now.name}: {'; '.join(moves) or outcome}"


def _changed_arguments(before: Any, now: Any, path: str) -> Iterator[str]:
    if isinstance(before, Mapping) and isinstance(now, Mapping):
        for name in {**before, **now}:
            yield from _changed_arguments(before.get(name), now.get(name), f"{path}.{name}".removeprefix("."))
    elif isinstance(before, list) and isinstance(now, list) and len(before) == len(now):
        for index, (old, new) in enumerate(zip(before, now, strict=True)):
            yield from _changed_arguments(old, new, f"{path}[{index}]")
    elif before != now:
        yield "{} {} → {}".format(path, *excerpts(_json(before), _json(now), 80)).strip()


def _json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, default=str)


def _rows_of_turn(rows: Sequence[StepRow], turn: int | None) -> range | None:
    starts = [place for place, row in enumerate(rows) if row.now and row.now.kind == "user"]
    return range(starts[turn - 1], [*starts, len(rows)][turn]) if turn and turn <= len(starts) else None


def _most_telling(diff: StepDiff, most: int) -> list[int]:
    rows = diff.rows
    differing = [place for place, row in enumerate(rows) if row.differs]
    focus = [*(diff.failed_turn or ())[:1], *differing[:1]]
    ranked = [
        *(place for place in differing if rows[place].is_write),
        *focus,
        *(diff.failed_turn or ()),
        *(place - back for place in focus for back in range(1, _STEPS_AROUND + 1) if place >= back),
        len(rows) - 1,
        *differing,
        *reversed(range(len(rows))),
    ]
    return list(dict.fromkeys(ranked))[:most]


def _row_lines(row: StepRow, width: int, *, in_full: bool) -> list[str]:
    before, now = (describe(step) if step else "" for step in (row.before, row.now))
    if row.change == "moved":
        return [f"~ moved {'to' if now else 'from'} here: {shorten(' '.join((now or before).split()), width)}"]
    if row.change == "same" or (row.change == "reworded" and now and not in_full):
        return [f"  {shorten(' '.join(now.split()), width)}"]
    return [f"{mark} {text}" for mark, text in zip("-+", excerpts(before, now, width), strict=True) if text]
