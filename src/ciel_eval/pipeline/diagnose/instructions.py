"""Finds the lines of instructions, in prompt files and in an application's requests, and leaves some out."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from itertools import islice

from ciel_eval.core.answer import CaseResult
from ciel_eval.core.case import Case
from ciel_eval.core.coverage import Line
from ciel_eval.core.errors import UsageError
from ciel_eval.core.requests import Body, ModelRequest
from ciel_eval.core.requests import Edit as BodyEdit
from ciel_eval.core.run import Setup
from ciel_eval.coverage.lines import changes_in, edits_between, instructions_in_file, leave_out, leave_out_of_file
from ciel_eval.coverage.requests import Sent, key_of, leave_out_of_body, with_query_hidden
from ciel_eval.explain.placing import place_of
from ciel_eval.explain.requests import Exchange, RequestEdits
from ciel_eval.explain.source import Source, changed_words
from ciel_eval.files import relative_name
from ciel_eval.pipeline.diagnose.source import source_of
from ciel_eval.pipeline.plan import Plan
from ciel_eval.runner.variant import Variant
from ciel_eval.templates import Prompt, as_text

_WRITTEN = ("instructions", "message")  # the subjects of a request's edits that are lines
_MOST_COMPARED = 200  # cases whose requests differ, each in a way of its own
_MOST_SOUGHT = 300  # lines that few cases are sent; each takes a search of the source


@dataclass(frozen=True)
class Instruction:
    line: Line
    keys: frozenset[str]  # its text; in requests, that of each way in which it is filled in
    cases: frozenset[str] | None = None  # those whose requests hold it; None for a line of a prompt file

    def reaches(self, case_id: str) -> bool:
        return self.cases is None or case_id in self.cases

    def with_those_of(self, other: "Instruction | None") -> "Instruction":
        if other is None:
            return self
        return Instruction(other.line, self.keys | other.keys, self.cases and self.cases.union(other.cases or ()))


class Instructions:
    """The instructions of this run and its baseline. Requests are read from the answers, so ask those first."""

    def __init__(self, plan: Plan) -> None:
        self._plan, self._mask = plan, plan.job.runtime.secrets.mask
        self._prompt = self._parsed(plan.run.setup)
        self._old_prompt = self._parsed(plan.baseline.setup) if plan.baseline else None
        self._pairs = {pair.id: pair for pair in plan.pairing.matched}
        self.source = cache(lambda: source_of(plan))

    def every(self) -> list[Instruction]:
        in_files = [replace(one, line=replace(one.line, change=None)) for one in self.in_files(Setup())]
        return [*in_files, *self._in_requests()]

    def changed(self) -> list[Instruction]:
        assert self._plan.baseline
        return [*self.in_files(self._plan.baseline.setup), *self._changed_in_requests()]

    def variant(self, case: Case, searched: Iterable[Instruction], without: Collection[Instruction]) -> Variant:
        """Ask without some lines. Every trial of the `searched` lines comes the same way, even with all of them in."""
        assert self._prompt
        return self._variant(self._prompt, self._plan.run.setup, case, searched, without, lambda body: body)

    def old_variant(
        self, case: Case, searched: Collection[Instruction], without: Collection[Instruction]
    ) -> Variant | None:
        """Ask with the baseline's instructions, less some lines. None where they cannot be sent again."""
        baseline = self._plan.baseline
        if not (baseline and self._old_prompt) or baseline.setup.masked:
            return None
        # A case that the baseline never had takes the instructions of one that it did.
        likes = (case.id, *sorted(case_id for one in searched for case_id in one.cases or ()))
        edits = next((RequestEdits([found]) for like in likes if (found := self._exchange(like))), RequestEdits([]))

        def undo(body: Body) -> Body:
            for like, own in edits.of_case.items():
                body = edits.undo(like, {number for edit, number in own.items() if edit.subject in _WRITTEN}, body)
            return body

        return self._variant(self._old_prompt, baseline.setup, case, searched, without, undo)

    def _variant(
        self,
        prompt: Prompt,
        setup: Setup,
        case: Case,
        searched: Iterable[Instruction],
        without: Collection[Instruction],
        first: BodyEdit,
    ) -> Variant:
        written = {key for one in without if one.cases is None for key in one.keys}
        sent = {key for one in without if one.cases is not None for key in one.keys}

        def is_out(piece: str) -> bool:
            return self._mask(piece) in written

        rewrite = partial(leave_out, is_out=is_out)
        files = {file: leave_out_of_file(text, is_out) for file, text in setup.instructions.items()}
        edited = replace(self._plan.run.setup, instructions=files)
        variant = self._plan.suite.variant.edited(prompt.rewritten(rewrite).messages, edited)
        if all(one.cases is None for one in searched):
            return variant
        return replace(variant, edit=lambda body: leave_out_of_body(sent, case.query, self._mask, first(body)))

    def _parsed(self, setup: Setup) -> Prompt | None:
        settings, bare_query = self._plan.job.settings, self._plan.suite.main.traits.bare_query
        try:
            return Prompt(setup.prompt, setup.system, prompt_source=str(settings.prompt), bare_query=bare_query)
        except UsageError:  # an earlier release took it
            return None

    def _files(self, setup: Setup) -> Mapping[str, tuple[str, str]]:
        """Give each prompt file as it is written, and its instructions, which differ for a list of messages."""
        prompt = self._parsed(setup)
        texts = {
            "system": (setup.system or "", setup.system or ""),
            "prompt": (setup.prompt or "", prompt.text if prompt else setup.prompt or ""),
            **{file: (text, instructions_in_file(text)) for file, text in setup.instructions.items()},
        }
        return {name: (self._mask(written), self._mask(text)) for name, (written, text) in texts.items()}

    def in_files(self, old: Setup) -> list[Instruction]:
        """List the lines in which the prompt files differ from those of `old`."""
        settings, found = self._plan.job.settings, dict[str, Instruction]()
        paths = {"system": settings.system, "prompt": settings.prompt}
        before, now = self._files(old), self._files(self._plan.run.setup)
        for name in {**now, **before}:
            (old_written, old_text), (written, text) = (side.get(name, ("", "")) for side in (before, now))
            path = paths.get(name, name)
            file = relative_name(path) if path else None
            source = Source({name: written}, {name: old_written})
            for change, piece, edit in changes_in(edits_between(old_text, text)):
                number = edit.line
                if name == "prompt" and written.rstrip() != text.rstrip():
                    place = place_of(replace(edit, subject="instructions"), source)
                    number = place.line if place else None
                line = Line(piece, file, number if file else None, change=change)
                if piece not in found or found[piece].line.change == "removed":  # it may have moved to another file
                    found[piece] = Instruction(line, frozenset([piece]))
        return list(found.values())

    @cached_property
    def _sent(self) -> Sent:
        return self._read(self._plan.run.results, self._prompt)

    def _read(self, results: Iterable[CaseResult], prompt: Prompt | None) -> Sent:
        seen = ((result.case, self._requests(result)) for result in results)
        return Sent((case, requests, self._given(case, prompt)) for case, requests in seen if requests)

    def _requests(self, result: CaseResult) -> Sequence[ModelRequest]:
        """Return the case's model requests. A coding agent's are left out, as the project's part is in files."""
        sent = (answer.reply.requests for answer in result.answers if answer.reply.requests)
        return () if self._plan.run.setup.can.use_workspace else next(sent, ())

    def _given(self, case: Case, prompt: Prompt | None) -> str:
        """Join the text that reaches the application from the case and from the prompt files."""
        try:
            rendered = [message.content for message in prompt.messages(case)] if prompt else []
        except UsageError:
            rendered = []
        said = (case.query, *(turn.say for turn in case.dialogue), *(case.context or ()))
        hidden = (with_query_hidden(text, case.query) for text in rendered)
        return self._mask("\n".join((*rendered, *hidden, *said, *map(as_text, case.vars.values()))))

    def _in_requests(self) -> Iterator[Instruction]:
        found: dict[object, Instruction] = {}
        lines = {key: line for key, line in self._sent.lines.items() if line.is_whole}
        rare = sorted((key for key in lines if not lines[key].is_common), key=lambda key: -len(lines[key].cases))
        unsought = set(rare[_MOST_SOUGHT:])
        for key, sent in (item for item in lines.items() if item[0] not in unsought):
            find = cache(partial(self.source().find, sent.text.replace("{input}", "x"), sent.near))
            if sent.is_instruction(find):
                name, (file, number) = key if sent.is_common else find(), find() or (None, None)
                one = Instruction(Line(sent.text, file, number), frozenset([key]), frozenset(sent.cases))
                found[name] = one.with_those_of(found.get(name))
        yield from found.values()

    def _exchange(self, case_id: str) -> Exchange | None:
        pair = self._pairs.get(case_id)
        old, new = (self._requests(pair.before), self._requests(pair.now)) if pair else ((), ())
        return Exchange(pair.now.case, old, new) if pair and old and new else None

    def _changed_in_requests(self) -> Iterator[Instruction]:
        exchanges = list(filter(None, map(self._exchange, self._pairs)))
        exchanges = [one for one in exchanges if [r.pieces for r in one.old] != [r.pieces for r in one.new]]
        if not exchanges:
            return
        before, now = self._read((pair.before for pair in self._pairs.values()), self._old_prompt), self._sent
        ways = {(before.keys_of.get(one.case.id), now.keys_of.get(one.case.id)): one for one in exchanges}
        compared = list(islice(ways.values(), _MOST_COMPARED))
        old_requests = (request for pair in self._pairs.values() for request in self._requests(pair.before))
        edits, found = RequestEdits(compared, old_requests), dict[object, Instruction]()
        find = cache(lambda edit: place_of(edit, self.source()))
        for case in (one.case for one in compared):
            own = edits.of_case[case.id]
            for change, text, edit in changes_in([edit for edit in own if edit.subject in _WRITTEN]):
                side, shown = before if change == "removed" else now, with_query_hidden(text, case.query)
                key = key_of(text if key_of(text) in side.lines else shown)
                sent = side.lines.get(key)
                is_edit = sent and self._is_edit(" ".join(edit.removed), " ".join(edit.added))
                if sent and is_edit and sent.is_instruction(partial(find, edit)):
                    name, (file, number) = key if sent.is_common else find(edit), find(edit) or (None, None)
                    line = Line(sent.text, file, number, change=change)
                    one = Instruction(line, frozenset([key]), frozenset(sent.cases))
                    found[name, change] = one.with_those_of(found.get((name, change)))
        yield from found.values()

    def _is_edit(self, was: str, now: str) -> bool:
        """Say whether the text was edited. A new date or id counts only if it is written in the source."""
        return key_of(was) != key_of(now) or bool(self.source().find_value(changed_words(was, now)[1]))
