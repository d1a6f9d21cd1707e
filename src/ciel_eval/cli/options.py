"""Makes a command's flags from the settings."""

from collections import Counter
from collections.abc import Callable, Collection
from functools import wraps
from itertools import groupby
from pathlib import Path
from typing import Any

import click

from ciel_eval.config import OPTIONS, Option, Settings, load_settings
from ciel_eval.config.settings import COMMON, GROUP_TITLES
from ciel_eval.core.errors import UsageError

_WARNINGS = "ciel_eval.warnings"  # a key of click's Context.meta
_ALL_FLAGS = "ciel_eval.all_flags"  # another, set by --help-all
_SHORT_HELP = 20  # flags; a command with no more shows them all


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
    """A command whose flags are settings. Its `--help` shows the common ones, and `--help-all` the rest too."""

    allow_extra_args = True  # to refuse them in words of our own

    def warn(self, ctx: click.Context, warning: str) -> None:
        """Keep the warning for the settings, so that it reaches the run's reports too."""
        ctx.meta.setdefault(_WARNINGS, []).append(warning)

    def invoke(self, ctx: click.Context) -> Any:
        if ctx.args:
            cure = "a flag takes one value, so quote a glob or a text with spaces"
            raise UsageError(f"'{ctx.args[0]}' belongs to no flag; {cure}")
        return super().invoke(ctx)

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        params = [param for param in self.get_params(ctx) if isinstance(param, click.Option)]
        own = [param for param in params if param.name not in OPTIONS]
        settings = [param for param in params if param.name in OPTIONS]
        if ctx.meta.get(_ALL_FLAGS) or len(params) <= _SHORT_HELP:
            groups = groupby(settings, lambda param: GROUP_TITLES[OPTIONS[param.name or ""].group])
            sections = {"Options": own, **{title: list(group) for title, group in groups}}
        else:
            sections = {"Options": own, "Common settings": [param for param in settings if param.name in COMMON]}
        for title, shown in sections.items():
            with formatter.section(title):
                formatter.write_dl([row for param in shown if (row := param.get_help_record(ctx))])
        if more := len(params) - sum(map(len, sections.values())):
            formatter.write_paragraph()
            formatter.write_text(f"For {more} more settings, run '{ctx.command_path} --help-all'.")


def settings_command(*wanted: str, without: Collection[str] = ()) -> Callable[[Callable[..., int]], click.Command]:
    """Make a command that takes the settings with these groups or keys, and gets them as its first argument."""
    options = [o for o in OPTIONS.values() if (o.group in wanted or o.key in wanted) and o.key not in without]

    def decorate(function: Callable[..., int]) -> click.Command:
        @wraps(function)
        def call(config: Path | None, **given: Any) -> int:
            flags = {option.key: value for option in options if (value := given.pop(option.key)) not in (None, ())}
            warnings = click.get_current_context().meta.get(_WARNINGS, ())
            settings = load_settings(flags, config, warnings)
            if "running" in wanted:
                _refuse_undecided(settings)
            return function(settings, **given)

        command = click.command(cls=SettingsCommand)(call)
        config_help = "The config file. By default, ciel-eval.yaml if there is one. A flag beats the file."
        command.params.append(
            click.Option(["--config"], type=click.Path(path_type=Path), metavar="FILE", help=config_help)
        )
        command.params += map(_flag, options)
        return click.help_option("--help-all", callback=_show_all_flags, help="Show every flag and exit.")(command)

    return decorate


def _refuse_undecided(settings: Settings) -> None:
    """Refuse a config file that sets `shard` or `dry-run`: they exit 0 with no verdict, and would hide in a file."""
    for key in ("shard", "dry_run"):
        if getattr(settings, key) and key not in settings.flags:
            name = OPTIONS[key].name
            raise UsageError(f"'{name}' in the config file would pass with nothing decided; give it as --{name}")


def _show_all_flags(ctx: click.Context, _: click.Parameter, given: bool) -> None:
    if given and not ctx.resilient_parsing:
        ctx.meta[_ALL_FLAGS] = True
        click.echo(ctx.get_help())
        ctx.exit()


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
