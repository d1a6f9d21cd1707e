"""The command line. It owns the environment, the terminal, signals and exit codes."""

import gc
import io
import os
import sys
from pkgutil import resolve_name
from typing import NoReturn

import click

from ciel_eval.core.errors import CielEvalError, UsageError, did_you_mean
from ciel_eval.core.secrets import Secrets
from ciel_eval.core.text import log_safe, one_line

# Each is imported only when it runs.
COMMANDS = {
    "run": "gating:run",
    "regression": "gating:regression",
    "compare": "gating:compare",
    "matrix": "matrix:matrix",
    "redteam": "gating:redteam",
    "merge": "gating:merge",
    "show": "show:show",
    "add": "add:add",
    "coverage": "coverage:coverage",
    "draft": "coverage:draft",
    "history": "history:history",
    "dashboard": "history:dashboard",
    "calibrate": "calibrate:calibrate",
    "init": "init:init",
    "validate": "inspecting:validate",
    "schema": "inspecting:schema",
    "action": "gating:action",
}


class LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name in COMMANDS:
            command: click.Command = resolve_name(f"ciel_eval.cli.{COMMANDS[cmd_name]}")
            return command
        if ctx.resilient_parsing:
            return None
        raise UsageError(f"unknown command '{cmd_name}': {did_you_mean(cmd_name, COMMANDS)}")


@click.group(cls=LazyGroup, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120})
@click.version_option(package_name="ciel-eval", message="ciel-eval %(version)s")
def cli() -> None:
    """Gate pull requests on LLM evals.

    Exit codes: 0 pass; 1 the gate said no; 2 wrong usage, config or data; 3 could not evaluate.
    """


def main() -> NoReturn:
    # A run keeps nearly everything it allocates, so frequent collections would only cost time.
    gc.set_threshold(200_000, 50, 100)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="replace")
    secrets = Secrets(os.environ)
    try:
        code = cli.main(prog_name="ciel-eval", standalone_mode=False, obj=secrets) or 0
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        code = UsageError.exit_code
    except click.ClickException as error:
        code = _complain(error.format_message(), secrets, UsageError.exit_code)
    except CielEvalError as error:
        code = _complain(str(error), secrets, error.exit_code)
    except click.Abort:
        code = _complain("interrupted", secrets, CielEvalError.exit_code)
    except Exception as error:  # Python's own exit code, 1, would read as "the gate said no"
        if os.environ.get("CIEL_EVAL_DEBUG"):
            raise
        message = f"unexpected {type(error).__name__}: {error}; set CIEL_EVAL_DEBUG=1 for the traceback"
        code = _complain(message, secrets, CielEvalError.exit_code)
    gc.freeze()  # spares the interpreter a last walk over every object
    sys.exit(code)


def _complain(message: str, secrets: Secrets, code: int) -> int:
    click.echo(log_safe(f"error: {one_line(secrets.mask(message))}"), err=True)
    return code
