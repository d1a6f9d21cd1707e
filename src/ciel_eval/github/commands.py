"""Speaks to the runner: workflow commands on a stream, outputs and the summary in its files."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Literal, TextIO

from ciel_eval.core.provider import Runtime
from ciel_eval.core.text import log_safe, one_line, printable

Level = Literal["error", "warning", "notice"]
ANNOTATIONS_PER_LEVEL = 10  # the runner drops the rest
SUMMARY_BYTES = 1_000_000  # and it drops a summary over 1 MiB whole


class WorkflowStep:
    """Whatever is written here is masked, and cannot be read as a command of its own."""

    def __init__(self, runtime: Runtime, stream: TextIO) -> None:
        self._env = runtime.env
        self._mask = runtime.secrets.mask
        self.stream = stream

    def log(self, text: str) -> None:
        print(log_safe(printable(self._mask(text))), file=self.stream, flush=True)

    def annotate(self, level: Level, message: str, *, title: str = "", file: str = "", line: int | None = None) -> None:
        properties = {"file": file, "line": str(line or ""), "title": one_line(self._mask(title), 200)}
        written = ",".join(f"{name}={_property(value)}" for name, value in properties.items() if value)
        command, data = f"{level} {written}".rstrip(), _data(log_safe(printable(self._mask(message)))[:4000])
        print(f"::{command}::{data}", file=self.stream, flush=True)

    def set_outputs(self, outputs: Mapping[str, str]) -> None:
        end = f"end-{os.urandom(8).hex()}"
        lines = [
            f"{name}<<{end}\n{value}\n{end}\n" if "\n" in value or "\r" in value else f"{name}={value}\n"
            for name, value in outputs.items()
        ]
        self._append("GITHUB_OUTPUT", "".join(lines))

    def add_summary(self, markdown: str) -> None:
        self._append("GITHUB_STEP_SUMMARY", f"{markdown.rstrip()}\n\n")

    def _append(self, variable: str, text: str) -> None:
        if path := self._env.get(variable):
            try:
                with Path(path).open("a", encoding="utf-8", errors="replace", newline="\n") as file:
                    file.write(text)
            except OSError as error:
                self.annotate("warning", f"Cannot write to {variable}: {error.strerror}")


def _data(text: str) -> str:
    return text.replace("%", "%25").replace("\r", "%0D").replace("\n", "%0A")


def _property(text: str) -> str:
    return _data(log_safe(printable(text))).replace(":", "%3A").replace(",", "%2C")
