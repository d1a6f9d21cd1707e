"""The commands, settings and inputs, as rows for the templates."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import click

from ciel_eval.action.inputs import COMMAND_LINE_ONLY, INPUTS
from ciel_eval.cli import cli
from ciel_eval.config import OPTIONS, Option
from ciel_eval.config.settings import COMMON, GROUP_TITLES

_SHARED = ("config", "help_all")  # flags of every command that takes settings


@dataclass(frozen=True)
class Row:
    name: str
    value: str
    help: str
    default: str = ""
    is_setting: bool = False


@dataclass(frozen=True)
class Command:
    usage: str
    summary: str
    options: list[Row]  # those that are not settings


def action_inputs() -> list[Row]:
    own = [Row(item.name, item.kind.metavar, item.description, item.default) for item in INPUTS]
    return own + [_input(option) for option in OPTIONS.values() if option.key not in COMMAND_LINE_ONLY]


def setting_groups() -> dict[str, list[Row]]:
    """Return the common settings, and then the others by topic."""
    rest = [option for option in OPTIONS.values() if option.key not in COMMON]
    groups = {title: [option for option in rest if option.group == group] for group, title in GROUP_TITLES.items()}
    common = {"Common settings": [OPTIONS[key] for key in COMMON]}
    return {title: list(map(_setting, options)) for title, options in (common | groups).items()}


def commands() -> list[Command]:
    return list(_subcommands(cli))


def _repeats(option: Option) -> bool:
    return option.kind.shape in ("list", "map")


def _default(option: Option) -> str:
    default = option.default
    if isinstance(default, bool):
        return str(default).lower()
    return "" if default is None else f"{default:g}" if isinstance(default, float) else str(default)


def _input(option: Option) -> Row:
    """Describe a setting as an input. It gets no default of its own, which would beat the config file."""
    form = "true or false" if option.kind.shape == "switch" else option.kind.metavar
    lines = ", one a line" * _repeats(option)
    default = f"; default {_default(option)}" * bool(_default(option))
    return Row(option.name, form, f"{option.help} ({form}{lines}{default})", is_setting=True)


def _setting(option: Option) -> Row:
    no_input = " Not an input of the Action." * (option.key in COMMAND_LINE_ONLY)
    return Row(option.name, option.kind.metavar + " ..." * _repeats(option), option.help + no_input, _default(option))


def _subcommands(group: click.Group, *parents: str) -> Iterator[Command]:
    context = click.Context(group)
    for name in group.list_commands(context):
        command = group.get_command(context, name)
        assert command and command.help
        arguments = [_argument(param) for param in command.params if isinstance(param, click.Argument)]
        options = [param for param in command.params if isinstance(param, click.Option) and param.name not in _SHARED]
        yield Command(
            usage=" ".join([*parents, name, *arguments]),
            summary=" ".join(command.help.strip().partition("\n\n")[0].split()),
            options=[_option(option) for option in options if not _is_setting(option)],
        )
        if isinstance(command, click.Group):
            yield from _subcommands(command, *parents, name)


def _is_setting(option: click.Option) -> bool:
    """Tell a setting's flag from one that only shares its name, as `dashboard --out` does."""
    return option.name in OPTIONS and (option.help or "").startswith(OPTIONS[option.name].help)


def _argument(argument: click.Argument) -> str:
    if isinstance(argument.type, click.Choice):
        return "|".join(argument.type.choices)
    return str(argument.name).upper() + "..." * (argument.nargs == -1)


def _option(option: click.Option) -> Row:
    value = "" if option.is_flag else option.metavar or ("N" if isinstance(option.type, click.IntRange) else "TEXT")
    row = Row(option.opts[0], value, f"{option.help}{' Required.' * option.required}")
    return replace(row, default=str(option.default)) if type(option.default) in (str, int, float) else row
