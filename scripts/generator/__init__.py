"""Makes the files that repeat what the code says."""

import json
from pathlib import Path

from click.testing import CliRunner
from jinja2 import Environment, FileSystemLoader, StrictUndefined

from ciel_eval.action.inputs import OUTPUTS
from ciel_eval.cli import cli
from scripts.generator import tables
from scripts.generator.surface import action_inputs, commands, setting_groups

ROOT = Path(__file__).parents[2]
TEMPLATES = {"action.yml": "container.yml.j2", "host/action.yml": "host.yml.j2", "docs/reference.md": "reference.md.j2"}
SCHEMAS = ("config", "dataset", "results")


def generated_files() -> dict[str, str]:
    """Return the text of each generated file, by its path in the repository."""
    schemas = {f"schemas/{name}.json": _schema(name) for name in SCHEMAS}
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
        "checks": tables.checks(),
        "fields": tables.fields(json.loads(schemas["schemas/dataset.json"])),
        "providers": tables.providers(),
        "coding_agents": tables.coding_agents(),
        "captured_variables": tables.captured_variables(),
        "probes": tables.probes(),
        "python_names": tables.python_names(),
    }
    return schemas | {name: templates.get_template(template).render(values) for name, template in TEMPLATES.items()}


def _schema(name: str) -> str:
    return CliRunner().invoke(cli, ["schema", name], catch_exceptions=False).stdout
