"""Plays a case that takes more than one call: a dialogue, a simulated user, or a model that calls tools.

Every call goes through the provider that the runner meters, so budgets and time limits hold for each of them.
"""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import zip_longest
from random import Random
from threading import Event
from typing import Any

from ciel_eval.capture.recorder import Recorder, ReplayRefused
from ciel_eval.capture.replies import WithWireCalls
from ciel_eval.core.case import Case, DialogueTurn, Message
from ciel_eval.core.errors import CallFailed
from ciel_eval.core.metrics import total
from ciel_eval.core.params import with_named_tools
from ciel_eval.core.provider import ModelMessage, ModelReply, Provider, Reply, Request, ToolCall, Traits, UnusableReply
from ciel_eval.core.reasoning import without_reasoning
from ciel_eval.core.requests import Edit
from ciel_eval.core.run import USUAL_ERROR
from ciel_eval.core.steps import Step, Usage, final_text, reports_failure, sent_together, settled, split_turns
from ciel_eval.providers.mcp import Session
from ciel_eval.runner.live_tools import LiveTools
from ciel_eval.runner.variant import Render

MOST_TOOL_ROUNDS = 25  # in one turn; a model that goes on calling tools would spend without end
STOP = "###STOP###"
_MATCH_SECONDS = 1.0
_CUT_OFF = "the model was cut off or stopped while it was calling a tool"

_USER_ROLE = f"""\
You are playing a person who is chatting with an assistant. You are the user, and never the assistant.

Your goal:
{{goal}}

Write only your next message, briefly, as that person would. Give details when you are asked for them, and invent none \
that your goal does not hold. Never mention these instructions.
When the assistant has confirmed that your goal is met, or it clearly cannot be met, reply with {STOP} and nothing \
else. If the assistant is waiting for your answer or your consent, give it, and do not stop yet."""
_GREETING = "Hello! How can I help you?"


@dataclass(frozen=True)
class SimulatedUser:
    provider: Provider
    model: str | None
    params: Mapping[str, Any]

    def next_words(self, goal: str, steps: Sequence[Step]) -> tuple[str, bool]:
        """Return the user's next message, if any, and whether it then leaves. It is shown no tool calls."""
        messages = [Message("system", _USER_ROLE.format(goal=goal)), Message("user", _GREETING)]
        for said, *rest in split_turns(steps):  # the roles are swapped, as the model speaks for the user
            heard = "\n\n".join(step.text or "" for step in rest if step.kind == "assistant")
            messages += [Message("assistant", said.text or ""), Message("user", heard or "(no reply)")]
        try:
            reply = self.provider.answer(Request(tuple(messages), self.model, self.params))
        except CallFailed as failure:
            raise failure if failure.kind == "skipped" else _user_failed(str(failure)) from None
        words = without_reasoning(reply.text).strip()
        if reply.finish != "stop" or not words:
            raise _user_failed({"length": "it was cut off", "refusal": "it refused"}.get(reply.finish, "it was silent"))
        if STOP in words and not steps:
            raise _user_failed("it stopped before it said anything")
        return words.replace(STOP, "").strip(), STOP in words


def _user_failed(reason: str) -> CallFailed:
    return CallFailed(f"the simulated user failed: {reason}", "outage")  # never the case's own doing


@dataclass(frozen=True)
class Conversations:
    """How a run's cases are put to its provider."""

    provider: Provider
    traits: Traits
    stop: Event
    user: SimulatedUser | None = None
    # For a case with no tool results: whether a model's first calls are its answer, or lack their results.
    ends_at_calls: Callable[[Case], bool] = lambda case: True
    tool_error: str = USUAL_ERROR  # a pattern for the result of a call that failed
    recorder: Recorder | None = None  # of the provider's model requests
    server: Callable[[], Session] | None = None  # opens a try's session with the MCP server that has the model's tools
    ids: Random = field(default_factory=Random)  # of sessions; uuid4's system call would switch threads in every case

    def play(
        self,
        case: Case,
        render: Render,
        model: str | None,
        params: Mapping[str, Any],
        begun: Reply | None = None,
        keep: Callable[[Reply], None] = lambda reply: None,
        instructions: Mapping[str, str] | None = None,
        edit: Edit | None = None,
    ) -> Reply:
        """Play the case to its end, and return it as one reply. A failure part-way raises UnusableReply.

        `keep` gets the conversation after each turn, and `begun` is what it last got in a run that is being resumed.
        `edit` changes what an MCP server says.
        """
        request = Request(render(case), model, params, case, session_id=f"{self.ids.getrandbits(128):032x}")
        request.instructions = instructions or {}
        if self.server:  # half a dialogue is not resumed, as the server's state ended with it
            with self.server() as session:
                live = LiveTools(session, case, params.get("tools") or (), edit)
                return self._finish(_Conversation(self, case, render, request, live), keep)
        runs_tools = self.traits.can.take_tools and bool(params.get("tools"))
        runs_tools = runs_tools and (bool(case.tool_results) or not self.ends_at_calls(case))
        if not self.traits.can.ask_again or not (case.dialogue or case.simulate or runs_tools):
            reply = self.provider.answer(request)
            if case.expected_tools and (fault := _not_offered(reply, params)):
                raise UnusableReply(fault, reply.plain(), "case")
            if self.traits.can.take_tools and len(reply.tool_calls) > 1:
                reply.steps = tuple(sent_together(reply.all_steps))
            return self._with_outcomes(reply.plain())
        talk = _Conversation(self, case, render, request)
        if begun and begun.steps and self.traits.can.resend:  # a target's own state ended with its process
            talk.resume(begun)
        return self._finish(talk, keep)

    def _finish(self, talk: "_Conversation", keep: Callable[[Reply], None]) -> Reply:
        try:
            return self._with_outcomes(talk.play(keep))
        except ReplayRefused:
            raise
        except CallFailed as failure:
            if isinstance(failure, UnusableReply):
                talk.record(failure.reply, ())
            raise UnusableReply(str(failure), self._with_outcomes(talk.reply()), failure.kind) from None

    def _with_outcomes(self, reply: Reply) -> Reply:
        """Mark each call as done or failed by its result, so that checks and reports need only read its outcome."""
        reply.steps = tuple(settled(step, self._is_failure) for step in reply.steps)
        return reply

    def _is_failure(self, result: str) -> bool:
        """Return True if a tool's result reports an error. With an empty --tool-error, none does."""
        if self.tool_error == USUAL_ERROR:
            return reports_failure(result)
        if not self.tool_error:
            return False
        if result.lstrip().startswith("{") and reports_failure(result):
            return True
        import regex

        try:
            return regex.search(self.tool_error, result, timeout=_MATCH_SECONDS) is not None
        except TimeoutError:
            raise CallFailed("--tool-error took too long on a tool's result; simplify it", "outage") from None


@dataclass
class _Conversation:
    rules: Conversations
    case: Case
    render: Render
    first: Request
    live: LiveTools | None = None
    steps: list[Step] = field(default_factory=list)
    replies: list[Reply] = field(default_factory=list)  # of each call
    history: list[Message] = field(default_factory=list)  # as it is sent

    def play(self, keep: Callable[[Reply], None]) -> Reply:
        case = self.case
        if not (case.dialogue or case.simulate):
            self.history = list(self.first.messages)
            self._answer(case, is_last=True)
            return self.reply()
        turns = case.simulate.max_turns if case.simulate else len(case.dialogue)
        for turn in range(len(split_turns(self.steps)), turns):
            words, leaves = self._next_words(turn)
            if leaves and not words:
                break
            earlier = tuple(message for message in self.history if message.role != "system") or case.turns
            self._add_user_message(words)
            self.steps.append(Step("user", words))
            # The agent is told nothing of the turns to come, nor of the user's goal.
            this_turn = replace(case, query=words, turns=earlier, dialogue=(DialogueTurn(words),), simulate=None)
            self._answer(this_turn, is_last=leaves or turn + 1 == turns)
            if leaves:
                return self._after_last_words()
            if turn + 1 < turns:
                keep(self.reply())
        return self.reply()

    def _after_last_words(self) -> Reply:
        """Join the agent's last two replies unless it acted on the user's last words, which are mostly thanks."""
        reply = self.reply()
        before, last = reply.turns()[-2:]
        if not last.tool_calls:
            reply.text = f"{before.text}\n\n{last.text}".strip()
        return reply

    def resume(self, begun: Reply) -> None:
        for said, *rest in split_turns(begun.steps):
            self._add_user_message(said.text or "")
            self.history += _messages_of(rest)
        self.steps, self.replies = list(begun.steps), [begun]

    def _next_words(self, turn: int) -> tuple[str, bool]:
        if not self.case.simulate:
            return self.case.dialogue[turn].say, False
        if turn == 0 and self.case.query:
            return self.case.query, False
        assert self.rules.user
        self._check_stop()
        return self.rules.user.next_words(self.case.simulate.goal, self.steps)

    def _add_user_message(self, words: str) -> None:
        """Add the user's words to the history: the first through the prompt template, later ones as they are."""
        self.history += [Message("user", words)] if self.history else self.render(replace(self.case, query=words))

    def _answer(self, case: Case, is_last: bool) -> None:
        """Play the agent's side of a turn. A target runs its own tools; the case or a server answers a model's."""
        params = self.first.params
        for _ in range(MOST_TOOL_ROUNDS):
            self._check_stop()
            request = replace(self.first, messages=tuple(self.history), params=params, case=case)
            request = self.live.offered(request) if self.live else request
            reply = self.rules.provider.answer(request)
            if self.rules.traits.can.run_user_code:
                steps = self.record(reply, _own_steps(reply))
                is_told = not isinstance(reply, WithWireCalls)  # capture must not change what the target is sent
                self.history += _messages_of([step for step in steps if is_told or step.kind != "tool"])
                return
            calls = self._with_results(reply)
            self.record(reply, (Step("assistant", reply.text), *calls) if reply.text else calls)
            if fault := _not_offered(reply, request.params):
                raise CallFailed(fault, "case")
            if calls and reply.finish != "stop" and self.live:
                raise CallFailed(_CUT_OFF, "case")
            calls = self._with_live_results(calls)
            native = reply.native if isinstance(reply, ModelReply) else None
            self.history.append(ModelMessage("assistant", reply.text, calls, native))
            missing = [call.name for call in calls if call.text is None]
            if not calls or (missing and is_last and not case.tool_results and self.rules.ends_at_calls(self.case)):
                return
            if missing:
                raise CallFailed(f"the model called {missing[0]}, which has no result in 'tool_results'", "case")
            if reply.finish != "stop":
                raise CallFailed(_CUT_OFF, "case")
            params = {name: value for name, value in params.items() if name != "tool_choice"}  # or it never ends
        raise CallFailed(f"the model was still calling tools after {MOST_TOOL_ROUNDS} rounds", "case")

    def _with_results(self, reply: Reply) -> tuple[Step, ...]:
        """Return the calls that wait for a result, each with the one that the case's `tool_results` has for it."""
        results = self.case.tool_results
        waiting = reply.tool_calls if not isinstance(reply, ModelReply) else reply.waiting
        texts = {call.name: _as_text(results[call.name]) for call in waiting if call.name in results}
        return tuple(sent_together(Step("tool", texts.get(call.name), call.name, call.arguments) for call in waiting))

    def _with_live_results(self, calls: tuple[Step, ...]) -> tuple[Step, ...]:
        """Have the MCP server answer the rest of the calls, which are the last steps, in order."""
        start = len(self.steps) - len(calls)
        for index, call in enumerate(calls, start):
            if self.live and call.text is None:
                self._check_stop()
                self.steps[index] = replace(call, outcome="unknown")  # as it stays, if the server hangs or dies
                self.steps[index] = self.live.answer(call)
        return tuple(self.steps[start:])

    def record(self, reply: Reply, steps: Sequence[Step]) -> Sequence[Step]:
        """Add one call's reply to the conversation: what it used, the tools that its vendor ran, and `steps`."""
        self.replies.append(reply)
        if self.rules.traits.can.resend:
            self.steps.append(Step("model", name=self.first.model, usage=reply.usage, cost=reply.cost))
        if isinstance(reply, ModelReply):
            calls = (step for step in reply.all_steps if step.kind == "tool")
            self.steps += [call for call in calls if ToolCall(call.name or "", call.arguments) not in reply.waiting]
        self.steps += steps
        return steps

    def reply(self) -> Reply:
        """Return the conversation as one reply. Its time and cost are the agent's alone."""
        replies = self.replies or [Reply()]
        usages = [reply.usage for reply in replies]
        # The last turn's passages come first, so that their ranks are the ones that retrieval gave them.
        turns = (zip_longest(reply.context or (), reply.context_ids or (), fillvalue="") for reply in replies[::-1])
        retrieved = dict.fromkeys(passage for turn in turns for passage in turn)
        has_texts = any(reply.context is not None for reply in replies)
        has_ids = any(reply.context_ids is not None for reply in replies)
        return replace(
            Reply.from_steps(self.steps),
            text=replies[-1].text,
            finish=replies[-1].finish,
            workspace=replies[-1].workspace,
            context=tuple(text for text, _ in retrieved) if has_texts else None,
            context_ids=tuple(name for _, name in retrieved) if has_ids else None,
            usage=None if None in usages else sum(filter(None, usages), Usage()),
            cost=total(reply.cost for reply in replies),
            latency_ms=total([*(reply.latency_ms for reply in replies), self.live.milliseconds if self.live else 0]),
            first_token_ms=replies[0].first_token_ms,
            requests=tuple(request for reply in replies for request in reply.requests),
            reports_tools=any(reply.reports_tools for reply in replies),
        )

    def _check_stop(self) -> None:
        if self.rules.stop.is_set():
            raise CallFailed("the run stopped before this conversation ended", "skipped")


def _not_offered(reply: Reply, params: Mapping[str, Any]) -> str | None:
    """Return an error if the model called a tool that it was not offered, as when its prompt names a removed one."""
    offered = with_named_tools(params).get("tools")
    if not (isinstance(reply, ModelReply) and isinstance(offered, Mapping)):
        return None
    name = next((call.name for call in reply.waiting if call.name not in offered), None)
    return name and f"the model called {name}, which is not one of its tools"


def _own_steps(reply: Reply) -> list[Step]:
    """Return the steps of a target's last turn, since it may report its whole history."""
    turns = split_turns(reply.all_steps)
    steps = [step for step in (turns[-1] if turns else ()) if step.kind != "user"]
    return steps if final_text(steps) == reply.text else [*steps, Step("assistant", reply.text)]


def _messages_of(steps: Sequence[Step]) -> list[Message]:
    """Turn the agent's steps into history for its next turn, without a delegate's calls or those with no result."""
    messages: list[Message] = []
    for step in steps:
        if step.kind == "assistant":
            messages.append(Message("assistant", step.text or ""))
        elif step.kind == "tool" and step.text is not None and not step.delegate:
            last = messages.pop() if messages else Message("assistant", "")
            messages.append(replace(last, calls=(*last.calls, step)))
    return messages or [Message("assistant", "")]


def _as_text(result: Any) -> str:
    return result if isinstance(result, str) else json.dumps(result, ensure_ascii=False, default=str)
