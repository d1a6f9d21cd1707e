"""The files that scripts/generate writes, and the lock that scripts/lock writes."""

import json
import re
import subprocess
import tomllib

import jsonschema
import pytest
import yaml
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from ciel_eval.datasets.yaml_text import parse_yaml, typed
from scripts.generator import ROOT, SCHEMAS, TEMPLATES, generated_files
from tests.support.fake_github_suite import BAD, CASES, GOOD, results_in

STALE = "stale: run scripts/generate"


def read(name):
    return (ROOT / name).read_text("utf-8")


@pytest.fixture(scope="module")
def generated():
    return generated_files()


def allowed(schema):
    """The types, models and values that a schema names, however this version of pydantic nests and words them."""
    if isinstance(schema, list):
        return set().union(*map(allowed, schema))
    if not isinstance(schema, dict):
        return set()
    values = [schema["const"]] if "const" in schema else schema.get("enum", [schema.get("$ref") or schema.get("type")])
    inner = [schema.get(key) for key in ("anyOf", "allOf", "oneOf", "items", "prefixItems", "additionalProperties")]
    return {json.dumps(value) for value in values if value is not None} | allowed(inner)


def outline(text):
    schema = json.loads(text)
    return {
        (model_name, field): (allowed(field_schema), field in model.get("required", ()))
        for model_name, model in {"": schema, **schema["$defs"]}.items()
        for field, field_schema in model.get("properties", {}).items()
    }


@pytest.mark.parametrize("name", [*TEMPLATES, "schemas/config.json", "schemas/dataset.json"])
def test_the_file_says_what_the_code_says(generated, name):
    unpinned = re.sub(r"(?m)^  image: docker://.*", "  image: Dockerfile", read(name))  # in a release's commit
    assert unpinned == generated[name], STALE


def test_the_results_schema_has_the_fields_that_the_code_has(generated):
    assert outline(read("schemas/results.json")) == outline(generated["schemas/results.json"]), STALE


def test_the_published_schemas_accept_real_files_and_refuse_wrong_ones(github, workspace):
    workspace.write("cases.yaml", CASES)
    github.push().run(workspace, **GOOD, expect=0)
    job = github.pull_request(github.open_pull())
    job.run(workspace, **BAD, expect=1)
    [results] = map(results_in, job.artifacts.values())
    folders = [ROOT / "src/ciel_eval/cli/starter", *(ROOT / "examples").iterdir()]

    def examples(name):
        files = [folder / name for folder in folders if (folder / name).exists()]
        return [typed(parse_yaml(file.read_text("utf-8"), name)) for file in files]

    good = {"config": examples("ciel-eval.yaml"), "dataset": examples("cases.yaml"), "results": [results]}
    bad = {"config": {"datset": "x"}, "dataset": [{"query": "q", "critical": []}], "results": {**results, "kpis": 1}}
    for name in SCHEMAS:
        validator = jsonschema.Draft202012Validator(json.loads(read(f"schemas/{name}.json")))
        for document in good[name]:
            validator.validate(document)
        assert not validator.is_valid(bad[name])


def test_the_two_actions_have_the_same_inputs_and_outputs():
    container, host = (yaml.safe_load(read(name)) for name in ("action.yml", "host/action.yml"))
    assert container["inputs"] == host["inputs"]
    assert container["outputs"].keys() == host["outputs"].keys()
    # The runner would evaluate an expression in a description, and the Marketplace refuses a long one.
    assert not any("${{" in item["description"] for item in (*host["inputs"].values(), *host["outputs"].values()))
    assert len(container["description"]) < 125


def test_the_host_action_hands_on_every_input_and_puts_none_in_a_script():
    host = yaml.safe_load(read("host/action.yml"))
    steps = host["runs"]["steps"]
    assert not any("${{" in step.get("run", "") for step in steps)
    handed_on = {value for step in steps for value in step.get("env", {}).values()}
    assert {f"${{{{ inputs.{name} }}}}" for name in host["inputs"]} <= handed_on
    # GitHub's runner puts undeclared inputs there too, so a misspelt one is seen. act leaves them out.
    assert "${{ toJSON(inputs) }}" in handed_on


def test_the_host_action_names_other_actions_by_commit():
    used = [step["uses"] for step in yaml.safe_load(read("host/action.yml"))["runs"]["steps"] if "uses" in step]
    assert used and all(re.fullmatch(r"[\w/-]+@[0-9a-f]{40}", reference) for reference in used)


def test_a_release_changes_only_the_image_and_takes_nothing_but_a_digest(generated, tmp_path):
    def pin(image):
        return subprocess.run([ROOT / ".github/pin-image", image], cwd=tmp_path, capture_output=True).returncode

    (tmp_path / "action.yml").write_text(generated["action.yml"], "utf-8")
    action, image = yaml.safe_load(generated["action.yml"]), f"ghcr.io/org/ciel-eval@sha256:{'ab' * 32}"
    assert action["runs"]["image"] == "Dockerfile"
    assert (pin("ghcr.io/org/ciel-eval:v1"), pin("ghcr.io/org/ciel-eval@null"), pin(image)) == (2, 2, 0)
    action["runs"]["image"] = f"docker://{image}"
    assert yaml.safe_load((tmp_path / "action.yml").read_text("utf-8")) == action


@pytest.mark.parametrize("shell", ["bash", "zsh", "fish"])
def test_the_references_line_for_completion_gives_a_script(workspace, shell):
    variable, value = re.search(rf"(\w+)=({shell}_source) ciel-eval", read("docs/reference.md")).groups()
    assert f"{shell}_complete" in workspace.run(env={variable: value}, expect=0).stdout


def locked():
    """Each pin, with its hashes and the comment that says what needs it."""
    entries = re.split(r"\n(?=\w)", read("requirements.lock"))[1:]
    return {Requirement(entry.partition(" \\")[0]): entry for entry in entries}


def test_the_lock_meets_pyproject_and_holds_nothing_it_dropped():
    pyproject = tomllib.loads(read("pyproject.toml"))
    project = pyproject["project"]
    extras = re.findall(r"--extra (\w+)", read("scripts/lock"))
    written = [
        *project["dependencies"],
        *(each for extra in extras for each in project["optional-dependencies"][extra]),
    ]
    wanted = {canonicalize_name(r.name): r for r in map(Requirement, written + pyproject["build-system"]["requires"])}
    direct = {pin.name: pin for pin, entry in locked().items() if "pyproject.toml" in entry or "# via" not in entry}
    assert direct.keys() == wanted.keys(), "stale: run scripts/lock"
    for name, pin in direct.items():
        assert str(pin.specifier).removeprefix("==") in wanted[name].specifier, f"{name} is stale: run scripts/lock"


def test_the_lock_is_pinned_and_hashed_and_names_no_place():
    for pin, entry in locked().items():
        assert str(pin.specifier).startswith("==") and "--hash=sha256:" in entry
    assert "/" not in read("requirements.lock").replace("scripts/lock", "")
