"""Makes a command's flags from the settings."""

from collections import Counter
from collections.abc import Callable, Collection
from functools import wraps
from itertools import groupby
from pathlib import Path
from typing import Any

import click

from ciel_eval.config import OPTIONS, Option, load_settings
from ciel_eval.config.settings import GROUP_TITLES
from ciel_eval.core.errors import UsageError

_WARNINGS = "ciel_eval.warnings"  # a key of click's Context.meta


class Command(click.Command):
    """Warns of a flag that takes one value and was given several, since click silently keeps the last."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        _, _, given = self.make_parser(ctx).parse_args(list(args))
        for param, times in Counter(given).items():
            if times > 1 and not param.multiple and not ctx.resilient_parsing:
                self.warn(ctx, f"{param.opts[0]} was given {times} times; only the last is used.")
        return super().parse_args(ctx, args)

    def warn(self, ctx: click.Context, warning: str) -> None:
        click.echo(f"warning: {warning}", err=True)


class SettingsCommand(Command):
    allow_extra_args = True  # to refuse them in words of our own

    def warn(self, ctx: click.Context, warning: str) -> None:
        """Through the settings, so that it reaches the run's reports too."""
        ctx.meta.setdefault(_WARNINGS, []).append(warning)

    def invoke(self, ctx: click.Context) -> Any:
        if ctx.args:
            cure = "a flag takes one value, so quote a glob or a text with spaces"
            raise UsageError(f"'{ctx.args[0]}' belongs to no flag; {cure}")
        return super().invoke(ctx)

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        def title(param: click.Parameter) -> str:
            return GROUP_TITLES[OPTIONS[param.name].group] if param.name in OPTIONS else "Options"

        for heading, params in groupby(sorted(self.get_params(ctx), key=lambda p: p.name in OPTIONS), title):
            with formatter.section(heading):
                formatter.write_dl([row for param in params if (row := param.get_help_record(ctx))])


def settings_command(*wanted: str, without: Collection[str] = ()) -> Callable[[Callable[..., int]], click.Command]:
    """A command that takes the settings with these groups or keys, and gets them as its first argument."""
    options = [o for o in OPTIONS.values() if (o.group in wanted or o.key in wanted) and o.key not in without]

    def decorate(function: Callable[..., int]) -> click.Command:
        @wraps(function)
        def call(config: Path | None, **given: Any) -> int:
            flags = {option.key: value for option in options if (value := given.pop(option.key)) not in (None, ())}
            warnings = click.get_current_context().meta.get(_WARNINGS, ())
            return function(load_settings(flags, config, warnings), **given)

        command = click.command(cls=SettingsCommand)(call)
        config_help = "The config file. By default, ciel-eval.yaml if there is one. A flag beats the file."
        command.params.append(
            click.Option(["--config"], type=click.Path(path_type=Path), metavar="FILE", help=config_help)
        )
        command.params += map(_flag, options)
        return command

    return decorate


def _flag(option: Option) -> click.Option:
    kind = option.kind
    if kind.shape == "switch":
        return click.Option([f"--{option.name}/--no-{option.name}"], default=None, help=option.help)
    repeats = kind.shape in ("list", "map")
    suffix = " Repeatable." if repeats else "" if option.default is None else f" Default: {option.default}."
    return click.Option(
        [f"--{option.name}"],
        type=click.Path(readable=False) if kind.rebase else str,  # for the shell's completion
        multiple=repeats,
        metavar=kind.metavar,
        help=option.help + suffix,
    )
