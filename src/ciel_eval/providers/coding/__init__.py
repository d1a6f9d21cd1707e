"""A coding agent answers: its installed command, headless, in a fresh workspace and with an empty home.

This is no sandbox. The agent runs as the user, and only its own permission checks hold it back.
"""

import re
import shlex
import shutil
import sys
import threading
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory

from ciel_eval.core.errors import CallFailed, MissingKey, RunAborted, UsageError
from ciel_eval.core.provider import Capabilities, ProviderSpec, Reply, Request, Runtime, Traits, UnusableReply
from ciel_eval.core.steps import Step
from ciel_eval.core.text import one_line
from ciel_eval.core.workspace import ALLOWED_TOOLS, CommandRun, Layout, Workspace, commands_in, files_in, place_of
from ciel_eval.files import MEGABYTE
from ciel_eval.providers.coding import claude_code, codex, gemini_cli
from ciel_eval.providers.coding.folder import Contents, text_in
from ciel_eval.providers.coding.program import Launch, Transcript, events_in, short_paths, write_file
from ciel_eval.providers.credentials import read_secret
from ciel_eval.providers.target_errors import retry_for
from ciel_eval.providers.target_exchange import offered_by, prompt_of
from ciel_eval.usercode.failure import CodeFailed
from ciel_eval.usercode.process import child_env, find_program, timed_out
from ciel_eval.usercode.shell import ShellCommand
from ciel_eval.usercode.tagging import with_current_tag

_PROGRAMS = {"claude-code": claude_code.PROGRAM, "codex": codex.PROGRAM, "gemini-cli": gemini_cli.PROGRAM}
# What a program needs to start and to reach its model. No other variable is passed on unless --watch names it.
_BASIC_VARIABLE = re.compile(
    r"PATH|LANG|LC_\w+|TZ|LD_LIBRARY_PATH|(?i:(?:https?|all|no)_proxy)|SSL_CERT_(?:FILE|DIR)|NODE_EXTRA_CA_CERTS"
)
_LARGEST_OUTPUT = 64 * MEGABYTE
_KEPT_OUTPUT = 2_000  # characters at the end of a check's command


@dataclass
class _Dialogue:
    """What a try carries from one turn to the next."""

    work: Path  # where its workspace waits
    skills: tuple[str, ...] = ()


class CodingAgent:
    @staticmethod
    def describe(spec: ProviderSpec, env: Mapping[str, str]) -> Traits:
        program = _PROGRAMS[spec.name]
        return Traits(
            "target",
            program.command,
            price_source=program.price_source,
            inputs=frozenset({"system"}),
            command=(program.command,),
            capabilities=Capabilities(run_user_code=True, use_workspace=True),
        )

    @classmethod
    def connect(cls, spec: ProviderSpec, runtime: Runtime) -> "CodingAgent":
        program = _PROGRAMS[spec.name]
        if sys.platform == "win32":
            raise UsageError(f"the {spec.name} provider needs Linux or macOS; on Windows, use WSL")
        if not (path := find_program(program.command, runtime)):
            raise UsageError(f"the command '{program.command}' was not found; run 'npm install -g {program.package}'")
        if not (keys := {name: key for name in program.keys if (key := read_secret(name, runtime))}):
            why = f"{program.command} runs with an empty home, so it cannot use your own sign-in"
            raise MissingKey(f"{program.keys[0]} is not set, and {why}; add the key to the environment")
        return cls(path, keys, spec, runtime)

    def __init__(self, path: str, keys: Mapping[str, str], spec: ProviderSpec, runtime: Runtime) -> None:
        self._path, self._keys, self._runtime = path, keys, runtime
        self._program, self._layout = _PROGRAMS[spec.name], spec.layout or Layout()
        self._variables = {
            name: value
            for name, value in child_env(runtime.env).items()
            if _BASIC_VARIABLE.fullmatch(name) or name in self._layout.variables
        }
        self._try = threading.local()
        self._running: set[ShellCommand] = set()
        self._closed = self._has_answered = False

    def validate(self, requests: Iterable[Request]) -> None:
        program = self._program
        for request in requests:
            if request.case and request.case.tool_results:
                raise UsageError(f"{request.case.place}: {program.command} runs its own tools; remove 'tool_results'")
            for name in request.params.keys() - {ALLOWED_TOOLS}:
                raise UsageError(f"--param {name} does not reach {program.command}; remove it")
            self._allowed(request)

    @contextmanager
    def afresh(self, case_id: str) -> Iterator[None]:
        with TemporaryDirectory(prefix="ciel-eval-", ignore_cleanup_errors=True) as folder:
            self._try.dialogue = _Dialogue(Path(folder, "work"))
            yield

    def answer(self, request: Request) -> Reply:
        case = request.case  # a judge's request has none, and is shown no skill
        contents = (
            Contents.of(self._layout, self._program.skills_folder, case, request.instructions) if case else Contents()
        )
        with TemporaryDirectory(prefix="ciel-eval-", ignore_cleanup_errors=True) as scratch:
            launch = self._launch(request, Path(scratch).resolve())
            try:
                if case and self._try.dialogue.work.exists():
                    self._try.dialogue.work.replace(launch.work)
                else:
                    contents.write(launch.work)
            except OSError as error:
                raise RunAborted(f"cannot fill the workspace: {error.strerror}: {error.filename}") from None
            started = time.perf_counter()
            transcript, failure = self._run_agent(launch)
            reply = Reply.from_steps(transcript.steps, latency_ms=(time.perf_counter() - started) * 1000)
            if not case:
                return _checked(reply, failure)
            checks, dialogue = (*self._layout.checks, *case.checks), self._try.dialogue
            changes, more = contents.changes(launch.work)
            dialogue.skills = tuple(dict.fromkeys([*dialogue.skills, *self._skills_used(transcript)]))
            reply.workspace = left = Workspace(changes, more, dialogue.skills)
            _checked(reply, failure)
            files = {name: text_in(launch.work, name) for name in files_in(checks)}
            if case.dialogue:  # before the commands, which may leave files of their own
                shutil.copytree(launch.work, dialogue.work, symlinks=True)
            commands = tuple(self._run_check(command, launch) for command in commands_in(checks))
            reply.workspace = replace(left, files=files, commands=commands)
            return reply

    def close(self) -> None:
        self._closed = True
        for shell in self._running.copy():
            shell.stop()

    def _allowed(self, request: Request) -> Sequence[str]:
        program, written = self._program, request.params.get(ALLOWED_TOOLS) or []
        tools = list(map(str, written if isinstance(written, list | tuple) else [written]))
        for tool in tools:
            if not re.fullmatch(program.tool_form, tool):
                cure = f"name one at a time, such as {program.tool_examples}"
                raise UsageError(f"--allow-tool: '{one_line(tool, 80)}' is no tool of {program.command}; {cure}")
        return tools

    def _launch(self, request: Request, scratch: Path) -> Launch:
        for name in ("home", "work", "tmp"):
            (scratch / name).mkdir()
        prompt = prompt_of(request, gets_messages=False)
        given = (place_of(file.name) for file in (request.case.files if request.case else ()))
        if unnamed := [path for path in given if path not in prompt]:
            prompt += f"\n\nInput files: {', '.join(unnamed)}"
        addresses = {**self._runtime.env, **with_current_tag(self._runtime.capture)}
        return Launch(
            home=scratch / "home",
            work=scratch / "work",
            prompt=prompt,
            system=offered_by(request, None)["system"],
            model=request.model,
            allowed=self._allowed(request),
            retries=self._runtime.retries,
            base_url=addresses.get(self._program.url_variable, "").strip() or None,
        )

    def _run_agent(self, launch: Launch) -> tuple[Transcript, CallFailed | None]:
        program, name = self._program, self._program.command
        address = {program.url_variable: launch.base_url} if launch.base_url else {}
        variables = {**with_current_tag(self._runtime.capture), **program.variables, **self._keys, **address}
        prompt, output = launch.home.with_name("prompt"), launch.home.with_name("events")
        write_file(prompt, launch.prompt)
        command = shlex.join([self._path, *program.prepare(launch)])
        code, shell = self._run(
            f"{command} < {shlex.quote(str(prompt))} > {shlex.quote(str(output))}", launch, variables
        )
        if output.stat().st_size > _LARGEST_OUTPUT:
            raise CallFailed(f"{name} printed more than {_LARGEST_OUTPUT // MEGABYTE} MB", "case")
        try:
            events = list(events_in(output.read_text("utf-8", "replace"), short_paths(launch)))
            transcript = program.read(events, shell.output, launch)
        except (LookupError, TypeError, AttributeError, ValueError) as error:
            why = one_line(f"{type(error).__name__}: {error}", 200)
            raise RunAborted(f"this version of {name} reports its work in a form that we cannot read ({why})") from None
        if code is None:
            return transcript, CallFailed(timed_out(self._runtime.timeout), "case")
        if transcript.error:
            message = one_line(self._runtime.secrets.mask(transcript.error), 500)
            failure = CodeFailed(f"{name}: {message}", [transcript.error], transcript.status)
        elif not transcript.finished or code != 0:
            failure = CodeFailed(
                f"{name} exited with code {code}{shell.last_output()}", shell.output.strip().splitlines()[-1:]
            )
        else:
            self._has_answered = True
            return transcript, None
        # The agent has retried by itself, in the middle of its work, which is far cheaper than starting again.
        retry_for(failure, has_answered=self._has_answered)
        return transcript, failure

    def _skills_used(self, transcript: Transcript) -> Iterator[str]:
        for name in self._layout.skill_names:
            if name in transcript.skills or any(_reads_skill(step, name) for step in transcript.steps):
                yield name

    def _run_check(self, command: str, launch: Launch) -> CommandRun:
        code, shell = self._run(command, launch, {})
        output = shell.output
        for path, name in short_paths(launch).items():
            output = output.replace(path, name)
        return CommandRun(command, code, output.strip()[-_KEPT_OUTPUT:])

    def _run(self, command: str, launch: Launch, variables: Mapping[str, str]) -> tuple[int | None, ShellCommand]:
        """Run a command in the workspace, and stop all that it started. Its exit code is None if it timed out."""
        folders = {"HOME": str(launch.home), "TMPDIR": str(launch.home.with_name("tmp"))}
        runtime = replace(self._runtime, env=self._variables, folder=launch.work, capture={})
        shell = ShellCommand(command, runtime, {**variables, **folders}, is_service=False)
        self._running.add(shell)
        try:
            code = None if self._closed else shell.wait(runtime.timeout)
        finally:
            shell.stop()
            self._running.discard(shell)
        if self._closed:
            raise RunAborted(f"the run stopped before {self._program.command} answered")
        return code, shell


def _checked(reply: Reply, failure: CallFailed | None) -> Reply:
    """Return the reply. After a failure, raise it together with what the agent had done and spent."""
    if failure is None:
        return reply
    unusable = UnusableReply(str(failure), reply, failure.kind)
    unusable.rate_limited = failure.rate_limited
    raise unusable


def _reads_skill(step: Step, name: str) -> bool:
    """Tell whether a call read the skill's file as any other, which is how Codex loads one."""
    if step.kind != "tool" or step.failed or "SKILL.md" not in str(step.arguments):
        return False
    is_shown = re.search(rf"""\bname:\s*["']?{re.escape(name)}(?![\w-])""", step.text or "")
    # Gemini CLI reports that a file was read, and not its text.
    return bool(is_shown) or (step.name == "read_file" and f"/{name}/SKILL.md" in str(step.arguments))
