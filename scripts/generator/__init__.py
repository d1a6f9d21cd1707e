"""Makes the files that repeat what the code says."""

import json
from pathlib import Path

from click.testing import CliRunner
from jinja2 import Environment, FileSystemLoader, StrictUndefined

from ciel_eval.action.inputs import OUTPUTS
from ciel_eval.cli import cli
from scripts.generator.surface import action_inputs, commands, setting_groups

ROOT = Path(__file__).parents[2]
TEMPLATES = {"action.yml": "container.yml.j2", "host/action.yml": "host.yml.j2", "docs/reference.md": "reference.md.j2"}
SCHEMAS = ("config", "dataset", "results")


def generated_files() -> dict[str, str]:
    """Their text, by path in the repository."""
    templates = Environment(
        loader=FileSystemLoader(Path(__file__).parent),
        variable_start_string="[[",  # the braces belong to GitHub's expressions
        variable_end_string="]]",
        undefined=StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    templates.filters |= {"quoted": json.dumps, "cell": lambda text: text.replace("|", "\\|")}
    values = {
        "inputs": action_inputs(),
        "outputs": OUTPUTS,
        "commands": commands(),
        "groups": setting_groups(),
    }
    files = {name: templates.get_template(template).render(values) for name, template in TEMPLATES.items()}
    return files | {f"schemas/{name}.json": _schema(name) for name in SCHEMAS}


def _schema(name: str) -> str:
    return CliRunner().invoke(cli, ["schema", name], catch_exceptions=False).stdout
