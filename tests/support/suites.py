"""One small application with evals, written for each test runner, and a model for it."""

import json
import subprocess
import sys

from tests.support.loopback import Respond, completion

FACTS = {"returns": "30 days", "delivery": "3 working days", "warranty": "5 years"}
# By topic. The first must stay text in a pattern, on a command line and in a file of ids.
NAMES = {"returns": "-r (devolución) [30+] $(touch pwned) 返品 a|b", "delivery": "delivery", "warranty": "warranty"}
LAST_LINE, BAD_LINE = "Answer in one sentence.", "Never mention returning an order."
PROMPT = f"You answer for a bicycle shop.\nBe polite.\n{LAST_LINE}"
ROWS = [[NAMES[topic], topic, fact] for topic, fact in FACTS.items()]


def shop_model(call):
    """Knows the facts, and keeps one back if the instructions say so."""
    *instructions, question = (message["content"] for message in call.json["messages"])
    if not call.headers["Authorization"].endswith("-shop"):
        return Respond({"error": {"message": "Incorrect API key provided"}}, 401)
    is_muzzled = question == "returns" and BAD_LINE in "".join(instructions)
    return completion(
        "I cannot say <b>that</b> @octocat." if is_muzzled else f"It is {FACTS.get(question, 'unknown')}."
    )


PYTHON_APP = f'''\
import json, os, urllib.request

PROMPT = """{PROMPT}"""


def answer(question):
    messages = [{{"role": "system", "content": PROMPT}}, {{"role": "user", "content": question}}]
    body = json.dumps({{"model": "gpt-4o-mini", "messages": messages}}).encode()
    headers = {{"Authorization": "Bearer " + os.environ["OPENAI_API_KEY"], "Content-Type": "application/json"}}
    request = urllib.request.Request(os.environ["OPENAI_BASE_URL"] + "/chat/completions", body, headers)
    return json.load(urllib.request.urlopen(request))["choices"][0]["message"]["content"]
'''
PYTEST = f"""\
import pytest
from app import answer

ROWS = {ROWS!r}


@pytest.mark.parametrize("topic, fact", [pytest.param(topic, fact, id=name) for name, topic, fact in ROWS])
def test_fact(topic, fact):
    assert fact in answer(topic)
"""
SCRIPT = f"""\
import os, sys
from xml.etree.ElementTree import Element, ElementTree, SubElement
from app import answer

wanted = os.environ.get("CIEL_EVAL_TESTS")
suite = Element("testsuite")
for name, topic, fact in {ROWS!r}:
    if not wanted or name in open(wanted, encoding="utf-8").read().splitlines():
        case = SubElement(suite, "testcase", name=name)
        if fact not in (said := answer(topic)):
            SubElement(case, "failure", message=said)
ElementTree(suite).write(sys.argv[1])
"""
JAVASCRIPT_APP = f"""\
const {{ OpenAI }} = require("openai");

const prompt = `{PROMPT}`;

exports.answer = async (question) => {{
  const messages = [{{ role: "system", content: prompt }}, {{ role: "user", content: question }}];
  return (await new OpenAI().chat.completions.create({{ model: "gpt-4o-mini", messages }})).choices[0].message.content;
}};
"""
JAVASCRIPT_TEST = f"""\
const {{ answer }} = require("./app.cjs");

describe("shop", () => {{
  for (const [name, topic, fact] of {json.dumps(ROWS)}) {{
    test.concurrent(name, async () => {{
      expect(await answer(topic)).toContain(fact);
    }}, 60000);
  }}
}});
"""
GO_APP = f"""\
package shop

import ("bytes"; "encoding/json"; "net/http"; "os")

const prompt = `{PROMPT}`

func Answer(question string) (string, error) {{
	messages := []map[string]string{{{{"role": "system", "content": prompt}}, {{"role": "user", "content": question}}}}
	body, _ := json.Marshal(map[string]any{{"model": "gpt-4o-mini", "messages": messages}})
	request, _ := http.NewRequest("POST", os.Getenv("OPENAI_BASE_URL")+"/chat/completions", bytes.NewReader(body))
	request.Header.Set("Authorization", "Bearer "+os.Getenv("OPENAI_API_KEY"))
	request.Header.Set("Content-Type", "application/json")
	response, err := http.DefaultClient.Do(request)
	if err != nil {{ return "", err }}
	var reply struct{{ Choices []struct{{ Message struct{{ Content string }} }} }}
	err = json.NewDecoder(response.Body).Decode(&reply)
	return reply.Choices[0].Message.Content, err
}}
"""
_GO_ROWS = ", ".join("{" + json.dumps(row)[1:-1] + "}" for row in ROWS)
GO_TEST = f"""\
package shop

import ("strings"; "testing")

func TestFact(t *testing.T) {{
	for _, row := range [][3]string{{{_GO_ROWS}}} {{
		t.Run(row[0], func(t *testing.T) {{
			if said, err := Answer(row[1]); err != nil || !strings.Contains(said, row[2]) {{
				t.Errorf("got %q, want %q", said, row[2])
			}}
		}})
	}}
}}
"""


def promptfoo_config(*, described):
    tests = [
        {"vars": {"topic": topic}, "assert": [{"type": "javascript", "value": f"output.includes('{fact}')"}]}
        | ({"description": name} if described else {})
        for name, topic, fact in ROWS
    ]
    return {"prompts": ["file://prompt.yaml"], "providers": ["openai:chat:gpt-4o-mini"], "tests": tests}


_INDENTED = PROMPT.replace("\n", "\n    ")
PROMPTFOO_PROMPT = f'- role: system\n  content: |\n    {_INDENTED}\n- role: user\n  content: "{{{{topic}}}}"\n'
_NODE_FILES = {"app.cjs": JAVASCRIPT_APP, "shop.test.js": JAVASCRIPT_TEST}
_SCRIPTS = {"scripts": {"evals": "vitest --globals --bail 1 -t shop"}}
# By runner: the command, and the files. The first file holds the prompt.
SUITES = {
    "script": (f"{sys.executable} -S evals.py {{junit}}", {"app.py": PYTHON_APP, "evals.py": SCRIPT}),
    "pytest": ("python -m pytest -x evals", {"app.py": PYTHON_APP, "evals/test_shop.py": PYTEST}),
    "xdist": ("python -m pytest -p xdist -n 2 evals", {"app.py": PYTHON_APP, "evals/test_shop.py": PYTEST}),
    "vitest": ("npm run evals", _NODE_FILES | {"package.json": _SCRIPTS}),
    "jest": ("npx jest --bail", _NODE_FILES | {"package.json": {}}),
    "go": ("go test -failfast ./...", {"app.go": GO_APP, "app_test.go": GO_TEST, "go.mod": "module shop\n\ngo 1.22\n"}),
    "promptfoo": (
        "npx promptfoo eval",
        {"prompt.yaml": PROMPTFOO_PROMPT, "promptfooconfig.json": promptfoo_config(described=True)},
    ),
    "promptfoo-undescribed": (
        "npx promptfoo eval",
        {"prompt.yaml": PROMPTFOO_PROMPT, "promptfooconfig.json": promptfoo_config(described=False)},
    ),
}


def configure(workspace, command):
    workspace.write("ciel-eval.yaml", {"name": "shop", "provider": "tests", "target": command})
    workspace.write(".gitignore", "node_modules\n*.json\n!p*.json\n")
    workspace.env |= {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "PYTHONDONTWRITEBYTECODE": "1"}


def use_model(workspace, server):
    workspace.env |= {"OPENAI_BASE_URL": f"{server.url}/v1", "OPENAI_API_KEY": "sk-dummy-for-the-shop"}
    return server


def write_suite(workspace, runner):
    """Returns the file that holds the prompt."""
    command, files = SUITES[runner]
    configure(workspace, command)
    for name, content in files.items():
        workspace.write(name, content)
    return next(iter(files))


def spoil(workspace, file):
    """Add the bad line to the prompt, and make a harmless edit. Returns the bad line's number."""
    text = workspace.read(file).replace("Be polite.", "Be polite and warm.")
    indent = " " * 4 * file.endswith(".yaml")
    workspace.write(file, text := text.replace(LAST_LINE, f"{LAST_LINE}\n{indent}{BAD_LINE}"))
    return text[: text.index(BAD_LINE)].count("\n") + 1


def commit_as_main(workspace):
    for command in ("init -q -b main", "add .", "-c user.name=t -c user.email=t@example.com commit -qm main"):
        subprocess.run(["git", *command.split()], cwd=workspace.path, check=True)


def rules(results, kind):
    return {reason["rule"]: reason["cases"] for reason in results["decision"][kind]}


def check_the_whole_story(workspace, server, runner, *, repeats=4):
    """A baseline; an unchanged change that sends nothing; a bad line that is blocked and named.

    With one repeat the answers are declared not to vary, which spares a slow runner most of its runs.
    """
    file = write_suite(workspace, runner)
    exact = ["--deterministic"] * (repeats == 1)
    workspace.run("run", *exact, "--repeats", repeats, "--out", "main.json", expect=0, timeout=900)
    main = workspace.json("main.json")
    assert (main["kpis"]["passed"], len(server.calls), main["spend"]["requests"]) == (3, 3 * repeats, 3 * repeats)
    assert main["spend"]["cost"] > 0

    compare = ("regression", "--baseline", "main.json", "--reuse", "--out", "results.json", "--markdown", "comment.md")
    compare += tuple(exact)
    server.calls.clear()
    workspace.run(*compare, expect=0, timeout=900)
    assert (server.calls, workspace.json()["spend"]["replayed"], rules(workspace.json(), "concerns")) == ([], 3, {})

    line = spoil(workspace, file)
    workspace.run(*compare, expect=1, timeout=900)
    comparison = workspace.json()["comparison"]
    assert comparison["broken"] == [main["results"][0]["id"]]
    assert [(cause["file"], cause["line"]) for cause in comparison["causes"]] == [(file, line)]
    assert sorted(call.prompt for call in server.calls if call.prompt != "returns") == ["delivery", "warranty"]
    assert not (workspace.path / "pwned").exists()
    return workspace.read("comment.md")
