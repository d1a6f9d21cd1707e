import shlex

import pytest

from tests.support.sums import adder, write_sums


def results_with(workspace, text, *flags, env=None):
    """Runs one case under a config file in another folder."""
    write_sums(workspace, 1, "suite/cases.json")
    config = workspace.write("suite/ciel-eval.yaml", f"{text}\ndataset: cases.json")
    (workspace.path / "results.json").unlink(missing_ok=True)
    workspace.run("run", "--config", config, *flags, env=env)
    return workspace.json()


def test_paths_and_code_in_a_config_file_are_relative_to_it(workspace):
    write_sums(workspace, 2, "bot [1]/evals/cases.json")
    workspace.write("bot [1]/prompt.txt", "Q: {input}")
    workspace.write("bot [1]/app.py", "def answer(q): return str(int(q[11]) + 1)")
    config = "dataset: evals/*.json\nprompt: prompt.txt\nprovider: python\ntarget: app.py:answer\nout: out/r.json\n"
    workspace.write("bot [1]/ciel-eval.yaml", config)
    workspace.run("run", "--config", "bot [1]/ciel-eval.yaml", expect=0)
    assert workspace.json("bot [1]/out/r.json")["kpis"]["passed"] == 2


def test_a_flag_beats_the_file_key_by_key(workspace):
    text = "threshold: 0.5\nmin: {pass_rate: 0.9, f1_token: 0.5}\nchecks: [json]\nredact: yes\n"
    flags = ["--threshold", "0.7", "--min", "pass_rate=1", "--check", "contains", "--no-redact"]
    results = results_with(workspace, text, *flags)
    grading = results["setup"]["grading"]
    assert (grading["threshold"], [check["name"] for check in grading["checks"]]) == (0.7, ["contains"])
    assert (results["policy"]["minimums"], results["redacted"]) == ({"pass_rate": 1, "f1_token": 0.5}, False)


def test_another_provider_by_flag_does_not_inherit_the_files_model_or_address(workspace, model):
    files, flags = model(adder()), model(adder())
    text = (
        f"provider: ollama\nmodel: m\nbase-url: {files.url}\nheaders: {{X-Key: abc}}\nparams: {{seed: 1}}\nrepeats: 3"
    )
    results_with(workspace, text, *flags.flags)
    assert [(call.headers["X-Key"], "seed" in call.json) for call in flags.calls] == [(None, False)] * 3
    setup = results_with(workspace, text, "--provider", "mock")["setup"]
    assert (setup["provider"], setup["model"], files.calls) == ("mock", None, [])
    results_with(workspace, text, "--provider", "ollama")
    assert {(call.json["model"], call.headers["X-Key"]) for call in files.calls} == {("m", "abc")}


def test_text_stays_as_typed_and_parameters_get_their_types(workspace):
    text = (
        "\ufeffversion_label: 3.10\r\nmock-response: no\r\nparams: {temperature: 0.70, seed: 7, user: '7'}\r\n"
        "checks:\r\n  - json_schema: {value: {type: array, maxItems: 2}}\r\n  - contains_any: [007, 3.10]\r\n"
    )
    results = results_with(workspace, text)
    assert (results["version_label"], results["results"][0]["response"]) == ("3.10", "no")
    assert results["setup"]["params"] == {"temperature": 0.7, "seed": 7, "user": "7"}
    values = [check["options"]["value"] for check in results["setup"]["grading"]["checks"]]
    assert values == [{"type": "array", "maxItems": 2}, ["007", "3.10"]]


@pytest.mark.parametrize("text", ["threshold: 0.5\nthreshold: 0.9\n", "max-drop: 0.1\nmax_drop: 0.2\n"])
def test_a_key_set_twice_is_refused(workspace, text):
    workspace.write("ciel-eval.yaml", text)
    assert "twice" in workspace.run("run", expect=2).stderr


def test_an_empty_input_is_unset_and_one_that_repeats_takes_a_line_each(github, workspace):
    write_sums(workspace, 1)
    done = github.push().run(workspace, dataset="cases.json", model=" ", check="json\n\n regex:^a \n", max_drop="2%")
    results = workspace.json(done.outputs["results-path"])
    checks = [(check["name"], check["argument"]) for check in results["setup"]["grading"]["checks"]]
    assert (checks, results["policy"]["max_drop"]) == ([("json", None), ("regex", "^a")], 0.02)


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


def test_a_parameter_comes_from_a_file_beside_the_config_and_other_at_signs_stay_text(workspace, model):
    workspace.write("suite/tools.json", '\ufeff[{"name": "refund", "n": 0.5}]')
    workspace.write("suite/stop.yaml", "- END")
    workspace.write("suite/ana", "not a parameter")
    text = "params: {tools: '@tools.json', user: '@ana', gone: '@gone.json'}\njudge-param: {stop: '@stop.yaml'}"
    judge = model(lambda call: '{"reason": "fine", "pass": true}')
    results = results_with(
        workspace, text, "--check", "rubric:Right", "--judge-base-url", judge.url, "--judge-model", "j"
    )
    assert results["setup"]["params"] == {"tools": [{"name": "refund", "n": 0.5}], "user": "@ana", "gone": "@gone.json"}
    assert judge.calls[0].json["stop"] == ["END"]
    assert ["'gone'" in warning for warning in results["warnings"] if "parameter" in warning] == [True]


def test_a_change_in_a_parameters_file_is_a_change_of_the_request(workspace, model):
    flags = [*write_sums(workspace, 2), *model(adder()).flags, "--param", "stop=@stop.json"]
    workspace.write("stop.json", ["a"])
    workspace.run("run", *flags, "--out", "base.json", expect=0)
    workspace.write("stop.json", ["b"])
    workspace.run("regression", *flags, "--baseline", "base.json", "--out", "head.json", "--reuse", expect=0)
    assert not any(result.get("reused") for result in workspace.json("head.json")["results"])
    assert workspace.json("head.json")["setup"]["params"] == {"stop": ["b"]}


def test_a_watched_variable_is_no_path(workspace):
    workspace.write("suite/app", "")
    digests = {results_with(workspace, "watch: [env:MODE, app]", env={"MODE": mode})["setup"]["code"] for mode in "ab"}
    assert len(digests) == 2


def test_each_variant_is_the_suites_settings_with_its_own_on_top(workspace, model):
    write_sums(workspace, 1, "suite/cases.json")
    workspace.write("suite/short.txt", "Short: {input}")
    small = {"model": "small", "params": {"temperature": 0}, "prompt": "short.txt"}
    variants = {"today": None, "small": small, "other": {"provider": "mock"}}
    answering = {"provider": "openai", "base-url": model(adder()).url, "model": "big", "params": {"seed": 1}}
    config = workspace.write("suite/ciel-eval.yaml", {"dataset": "cases.json", **answering, "variants": variants})
    workspace.run("matrix", "--config", config, "--model", "flag", "--repeats", 2)
    results = [workspace.json(f"results-{name}.json") for name in variants]
    assert [(*map(one["setup"].get, ("model", "params", "prompt")), one["spend"]["calls"]) for one in results] == [
        ("flag", {"seed": 1}, None, 2),
        ("small", {"seed": 1, "temperature": 0}, "Short: {input}", 2),
        (None, {}, None, 2),
    ]


@pytest.mark.parametrize(
    ("variants", "cure"),
    [("[a, b]", "a name and its settings"), ("{a: {check: json}}", "move 'check'"), ("{a: {}, a: {}}", "twice")],
)
def test_variants_that_could_not_be_compared_are_refused(workspace, variants, cure):
    workspace.write("ciel-eval.yaml", f"variants: {variants}")
    assert cure in workspace.run("matrix", expect=2).stderr
