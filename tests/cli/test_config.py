import shlex

import pytest

from ciel_eval.config import flags_from_inputs, load_settings
from ciel_eval.core.checkspec import CheckSpec
from ciel_eval.core.errors import UsageError
from tests.support.sums import adder, write_sums


def settings_from(workspace, text, **flags):
    return load_settings(flags, workspace.write("suite/ciel-eval.yaml", text))


def test_paths_and_code_in_a_config_file_are_relative_to_it(workspace):
    write_sums(workspace, 2, "bot/evals/cases.json")
    workspace.write("bot/prompt.txt", "Q: {input}")
    workspace.write("bot/app.py", "def answer(q): return str(int(q[11]) + 1)")
    config = "dataset: evals/*.json\nprompt: prompt.txt\nprovider: python\ntarget: app.py:answer\nout: out/r.json\n"
    workspace.write("bot/ciel-eval.yaml", config)
    workspace.run("run", "--config", "bot/ciel-eval.yaml", expect=0)
    assert workspace.json("bot/out/r.json")["kpis"]["passed"] == 2


def test_a_flag_beats_the_file_key_by_key(workspace):
    text = "threshold: 0.5\nmin: {pass_rate: 0.9, f1_token: 0.5}\nchecks: [json]\nredact: yes\n"
    settings = settings_from(workspace, text, threshold="0.7", min=["pass_rate=1"], check=["contains"], redact=False)
    assert (settings.threshold, settings.min, settings.redact) == (0.7, {"pass_rate": 1, "f1_token": 0.5}, False)
    assert settings.check == (CheckSpec("contains"),)


def test_another_provider_by_flag_does_not_inherit_the_files_model_or_address(workspace):
    text = "provider: openai\nmodel: m\nbase-url: http://127.0.0.1:9\nheaders: {X-Key: abc}\nconcurrency: 3\n"
    settings = settings_from(workspace, text, provider="mock")
    assert (settings.model, settings.base_url, dict(settings.header), settings.concurrency) == (None, None, {}, 3)
    assert settings_from(workspace, text, provider="openai").model == "m"


def test_text_stays_as_typed_and_parameters_get_their_types(workspace):
    text = (
        "\ufeffversion_label: 3.10\r\nmock-response: no\r\nparams: {temperature: 0.70, seed: 7, user: '7'}\r\n"
        "checks:\r\n  - json_schema: {value: {type: array, maxItems: 2}}\r\n  - contains_any: [007, 3.10]\r\n"
    )
    settings = settings_from(workspace, text)
    assert (settings.version_label, settings.mock_response) == ("3.10", "no")
    assert settings.param == {"temperature": 0.7, "seed": 7, "user": "7"}
    assert [check.options["value"] for check in settings.check] == [{"type": "array", "maxItems": 2}, ["007", "3.10"]]


@pytest.mark.parametrize("text", ["threshold: 0.5\nthreshold: 0.9\n", "max-drop: 0.1\nmax_drop: 0.2\n"])
def test_a_key_set_twice_is_refused(workspace, text):
    workspace.write("ciel-eval.yaml", text)
    assert "twice" in workspace.run("run", expect=2).stderr


def test_an_empty_input_is_unset_and_one_that_repeats_takes_a_line_each():
    inputs = {"model": " ", "check": "json\n\n regex:^a \n", "max-drop": "2%", "github-token": "x"}
    assert flags_from_inputs(inputs) == {"check": ["json", "regex:^a"], "max_drop": "2%"}


def test_the_suite_is_named_after_its_path_in_the_repository_from_any_folder(workspace):
    (workspace.path / ".git").mkdir()
    write_sums(workspace, 1, "bot/evals/v1.2.json")
    workspace.path /= "bot"
    workspace.run("run", "--dataset", "evals/v1.2.json", "--mock-response", "1", expect=0)
    assert workspace.json()["suite"] == "bot-evals-v1.2"


def test_the_reproduce_command_gives_the_same_verdict(workspace, model):
    server = model(adder())
    flags = [*write_sums(workspace, 30), *server.flags, "--check", "regex:^[0-9]+$", "--deterministic"]
    workspace.run("run", *flags, "--out", "the base.json", expect=0)
    server.handle = model(adder(wrong={3})).handle
    first = workspace.run("regression", *flags, "--baseline", "the base.json", "--out", "head.json", expect=1)
    second = workspace.run(*shlex.split(workspace.json("head.json")["reproduce"])[1:], expect=1)
    assert first.stdout.splitlines()[-1] == second.stdout.splitlines()[-1]


@pytest.mark.parametrize(
    ("line", "cure"),
    [
        ("price: {input: 1, output: 2}", "as INPUT,OUTPUT"),
        ("max-tokens: 20", "write 'param: {max_tokens: ...}'"),
        ("judge: {provider: openai}", "'judge-provider' and 'judge-model'"),
        ("provider: {name: openai, model: m}", "'provider' and 'model'"),
        (f"prompt: '{'Be brief. ' * 40}{{input}}'", "save the text in one"),
    ],
)
def test_a_setting_written_as_other_tools_have_it_is_told_our_way(workspace, line, cure):
    workspace.write("ciel-eval.yaml", line)
    assert cure in workspace.run("run", expect=2).stderr


def test_a_glob_that_the_shell_expanded_is_told_to_be_quoted(workspace):
    said = workspace.run("run", "--dataset", "a.yaml", "b.yaml", expect=2).stderr
    assert "'b.yaml' belongs to no flag" in said
    assert "quote a glob" in said


def test_a_repeated_flag_keeps_its_last_value_with_a_warning(workspace):
    flags = [*write_sums(workspace, 1), "--mock-response", "0", "--mock-response", "1", "--param", "a=1"]
    workspace.run("run", *flags, "--param", "a=2", "--check", "contains", "--check", "number", expect=0)
    assert [warning.split()[0] for warning in workspace.json()["warnings"]] == ["--mock-response", "--param"]


def test_a_parameter_comes_from_a_file_beside_the_config_and_other_at_signs_stay_text(workspace):
    workspace.write("suite/tools.json", '\ufeff[{"name": "refund", "n": 0.5}]')
    workspace.write("suite/stop.yaml", "- END")
    workspace.write("suite/ana", "not a parameter")
    text = "params: {tools: '@tools.json', user: '@ana', gone: '@gone.json'}\njudge-param: {stop: '@stop.yaml'}"
    settings = settings_from(workspace, text)
    assert settings.param == {"tools": [{"name": "refund", "n": 0.5}], "user": "@ana", "gone": "@gone.json"}
    assert settings.judge_param == {"stop": ["END"]}
    [warning] = settings.warnings
    assert "'gone'" in warning


def test_a_change_in_a_parameters_file_is_a_change_of_the_request(workspace, model):
    flags = [*write_sums(workspace, 2), *model(adder()).flags, "--param", "stop=@stop.json"]
    workspace.write("stop.json", ["a"])
    workspace.run("run", *flags, "--out", "base.json", expect=0)
    workspace.write("stop.json", ["b"])
    workspace.run("regression", *flags, "--baseline", "base.json", "--out", "head.json", "--reuse", expect=0)
    assert not any(result.get("reused") for result in workspace.json("head.json")["results"])
    assert workspace.json("head.json")["setup"]["params"] == {"stop": ["b"]}


def test_a_watched_variable_is_no_path(workspace):
    assert settings_from(workspace, "watch: [env:MODE, app]").watch == ("env:MODE", str(workspace.path / "suite/app"))


def test_each_variant_is_the_suites_settings_with_its_own_on_top(workspace):
    text = (
        "provider: openai\nmodel: big\nparams: {seed: 1}\nvariants:\n  today:\n"
        "  small: {model: small, params: {temperature: 0}, prompt: short.txt}\n  other: {provider: mock}\n"
    )
    variants = settings_from(workspace, text, model="flag", concurrency="3").variants
    assert {name: (own.model, dict(own.param), own.concurrency) for name, own in variants.items()} == {
        "today": ("flag", {"seed": 1}, 3),
        "small": ("small", {"seed": 1, "temperature": 0}, 3),
        "other": (None, {}, 3),
    }
    assert variants["small"].prompt == workspace.path / "suite/short.txt"


@pytest.mark.parametrize(
    ("variants", "cure"),
    [("[a, b]", "a name and its settings"), ("{a: {check: json}}", "move 'check'"), ("{a: {}, a: {}}", "twice")],
)
def test_variants_that_could_not_be_compared_are_refused(workspace, variants, cure):
    with pytest.raises(UsageError, match=cure):
        settings_from(workspace, f"variants: {variants}")
