import json

import pytest

from tests.conftest import Workspace
from tests.support.loopback import Loopback, chat

RANDOM = "Zq81" * 10
HEADERS = "Proc-Type: 4,ENCRYPTED\nDEK-Info: AES-128-CBC,1F"
PEM = f"-----BEGIN RSA PRIVATE KEY-----\n{HEADERS}\n\n{RANDOM}\n-----END RSA PRIVATE KEY-----"
PREFIXES = "sk- sk-proj- sk-ant-api03- ghp_ github_pat_ glpat- hf_ npm_ gsk_ xai- pplx- r8_ tvly- lsv2_pt_ xoxb-1"
KEYS = [
    *(prefix + RANDOM for prefix in (*PREFIXES.split(), "sk_live_", "rk_test_", "ya29.", "AQ.")),
    *(f"AIza{RANDOM[:35]}", f"AKIA{RANDOM[:16].upper()}", f"eyJ{RANDOM}.eyJ{RANDOM}.{RANDOM}", PEM),
]
SECRET_NAMES = [
    *("SEARCH_CREDENTIALS", "PGPASSWORD", "MYSQL_PWD", "BASIC_AUTH", "OPENAI_API_KEY", "INPUT_GITHUB-TOKEN"),
    *("SLACK_WEBHOOK_URL", "db_password", "APIKEY", "SMTP_PASS"),
]
SETTINGS = {
    "GOOGLE_APPLICATION_CREDENTIALS": "/keys/app.json",
    "PWD": "/home/ana/app",
    "SORT_KEY": "created_at",
    "POSTGRES_PASSWORD": "postgres",
    "DB_PASSWORD": "admin",
    "ROOT_PASSWORD": "password",
    "AUTH_PROVIDER": "keycloak",
    "TOKENIZERS_PARALLELISM": "disabled",
    "KEY_FILE": "keys/service.json",
    "LOCAL_API_KEY": "ollama",
}
SHORT_PASSWORDS = ["hunter2", "monkeys", "a1!b", "482913"]
ESCAPED_PASSWORDS = ['say "friend" now', 'it\'s a \\ "mix"', "contraseña/<larga>"]
ESCAPES = [str, json.dumps, lambda text: json.dumps(text, ensure_ascii=False), repr]
ENV = {
    **{name: f" a/secret+value{number}\n" for number, name in enumerate(SECRET_NAMES)},
    **SETTINGS,
    **{f"APP{number}_PASSWORD": text for number, text in enumerate(SHORT_PASSWORDS + ESCAPED_PASSWORDS)},
    "DATABASE_URL": "postgresql+psycopg://app:correct-horse@db/shop",
    "JSON_CREDENTIALS": json.dumps({"user": "ana", "client_secret": "inside-json"}),
    "CONNECTION": "Server=db;Password=inside-a-string;Port=1",
    "LONG_CREDENTIALS": f"a\n{'Line1' * 8}\nb",
}
ORDINARY = [
    "a risk-assessment-for-the-whole-organisation, and sk-learn-is-a-library-for-python",
    "Bearer authentication-and-authorization is a scheme",
    "postgres://user:password@host and https://example.com:8080/a@b",
    "Use sk-proj-xxxxxxxxxxxxxxxxxxxxxxxx or Bearer YOUR_API_KEY_12345678",
    "Password: must have 12 characters. The password is too short.",
    '{"reset_password": false, "max_token": 1000, "next_page_token": "a1b2c3d4e5", "authorization": "approved"}',
    "api_key: ${SEARCH_KEY}",
]
# Each holds its own secret under a field's name.
FIELDS = {
    "one is long": {"login": [{"dbPassword": "one is long"}]},
    "two-is-long": json.dumps(json.dumps({"body": json.dumps({"api_key": "two-is-long"})})),
    'three "is" long': """password = 'three "is" long', and so on""",
    r"a\"four long": r'{"password": "a\"four long"}',
    "five+long==": "Authorization: Basic five+long==",
    "six6long": "my password is six6long, thanks",
    "sevenlong": "db:\n  password: sevenlong\n",
    "eightlong": "user=ana password=eightlong host=db",
}
# For each rule, what an application says and how that is stored.
SHOWN = {
    "a variable with a secret's name, also in a URL": {
        f"a/secret+value{n}, a%2Fsecret%2Bvalue{n} and a/secret%2Bvalue{n}": "***, *** and ***"
        for n in range(len(SECRET_NAMES))
    },
    "settings and placeholders stay": {value: value for value in SETTINGS.values()},
    "a secret inside a variable": dict.fromkeys(
        ("correct-horse", "inside-json", "inside-a-string", "Line1" * 8), "***"
    ),
    "a short password": {
        f"no login with '{word}', pw_{word} or 密码{word}": "no login with '***', pw_*** or 密码***"
        for word in SHORT_PASSWORDS
    },
    "but not inside another word": {f"{word}7 x{word}": f"{word}7 x{word}" for word in SHORT_PASSWORDS},
    "a password however it was escaped": {
        again(escape(f"[{word}]")): again(escape("[***]"))
        for word in ESCAPED_PASSWORDS
        for escape in ESCAPES
        for again in (str, json.dumps)
    },
    "a vendor's key, by its shape": {
        f"{before}{key} failed": f"{before}*** failed" for key in KEYS for before in ("", "key=", "密钥", "\\n", "%3D")
    },
    "a secret after a fixed start": {
        f"{start}{RANDOM}{end}": f"{shown}***{end}"
        for start, shown, end in [
            ("Bearer ", "Bearer ", ""),
            ("redis://app:", "redis://app:", "@db"),
            ("hooks.slack.com/services/T1/B1/", "hooks.slack.com/services/", ""),
        ]
    },
    "a field's value in a setting": dict.fromkeys(FIELDS, "***"),
    "ordinary text stays, even if a setting holds it": {text: text for text in ORDINARY},
    "the secrets of .env files": {
        **dict.fromkeys(("first-secret", "second secret", 'third"secret', "four#th one", "fifth-secret"), "***"),
        **{text: text for text in ("a-long-name", "something")},
    },
}


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    """How each text of SHOWN is stored, when it is an answer of a run that has all those secrets."""
    workspace = Workspace(tmp_path_factory.mktemp("secrets") / "app")
    workspace.write(".env.local", "F_KEY=fifth-secret")
    workspace.write(".env.example", "F_KEY=something")
    workspace.write(
        "../.env",
        "\ufeffA_KEY=first-secret # ours\r\nexport B_TOKEN='second secret'\r\nMODEL=a-long-name\r\n"
        'C_SECRET = "third\\"secret"\nD_KEY=\nE_PASSWORD=four#th one',
    )
    said = [text for texts in SHOWN.values() for text in texts]
    workspace.write("cases.json", [{"query": str(number), "expected": "Hello"} for number in range(len(said))])
    with Loopback(chat(lambda call: said[int(call.prompt)])) as server:
        flags = ["--provider=openai", f"--base-url={server.url}/v1", "--model=a-model"]
        extra = json.dumps([*FIELDS.values(), *ORDINARY])
        workspace.run("run", "--dataset=cases.json", *flags, f"--param=extra={extra}", env=ENV, expect=1)
    return dict(zip(said, (result["response"] for result in workspace.json()["results"]), strict=True))


@pytest.mark.parametrize("rule", SHOWN)
def test_what_is_masked(stored, rule):
    assert {text: stored[text] for text in SHOWN[rule]} == SHOWN[rule]


def test_what_a_target_quotes_reaches_no_output(workspace):
    hidden = {"shape": f"sk-proj-{RANDOM}", "file": "from-the-file", "short": "hunter2", "flag": "in-a-flag-1"}
    workspace.write(".env", "SEARCH_CREDENTIALS=from-the-file\n")
    workspace.write("app.py", f"def answer(query):\n    raise ValueError({' '.join(hidden.values())!r})\n")
    workspace.write("cases.json", [{"query": "Hi", "expected": "Hello"}])
    files = {"out": "results.json", "markdown": "a.md", "html": "a.html", "junit": "a.xml", "history": "a.jsonl"}
    flags = ["--dataset=cases.json", "--provider=python", "--target=app.py:answer", "--verbose"]
    flags += [f"--{flag}={name}" for flag, name in files.items()]
    done = workspace.run("run", *flags, env={"DB_PASSWORD": "hunter2", "A_TOKEN": "in-a-flag-1"}, expect=3)
    shown = done.output + "".join(map(workspace.read, [*files.values(), "results.json.journal"]))
    assert "*** *** *** ***" in shown
    assert not [name for name, secret in hidden.items() if secret in shown]


def test_no_digest_tells_one_password_from_another_and_no_answer_outlives_it(workspace, model):
    asked = []
    server = model(lambda call: asked.append(call) or "Welcome")
    flags = [*server.flags, "--reuse", "--watch=.env", "--watch=env:PIN_PASSWORD", "--dataset=cases.json"]

    def run_with(password, *command):
        workspace.write(".env", f"DB_PASSWORD={password}")
        workspace.write("system.txt", f"Never say {password}.")
        cases = [{"query": f"Log in with {password}"}, {"query": "Hi", "checks": [f"not-contains:{password}"]}]
        workspace.write("cases.json", [{**case, "expected": "Welcome"} for case in cases])
        env = {"PIN_PASSWORD": f"9{password}"}
        workspace.run(*command, *flags, "--system=system.txt", f"--out={password}.json", env=env, expect=0)
        stored = workspace.json(f"{password}.json")
        keys = ("id", "fingerprint", "request", "grading")
        return stored["setup"], [[result.get(key) for key in keys] for result in stored["results"]]

    assert run_with("hunter2", "run") == run_with("monkey7", "regression", "--baseline=hunter2.json")
    assert len(asked) == 4


def test_a_credential_in_a_flag_reaches_no_output(workspace, model):
    workspace.write("cases.json", [{"query": "Hi", "expected": "Hello"}])
    flags = [*model(lambda call: "No").flags, "--param=api_key=short-key-1", f'--param=extra={{"apiKey": "{RANDOM}"}}']
    done = workspace.run("run", "--dataset=cases.json", *flags, "--header=X-Tenant=unknown-name", "--markdown=a.md")
    shown = done.output + workspace.read("results.json") + workspace.read("a.md")
    assert "--header" in shown
    assert not [secret for secret in ("short-key-1", RANDOM, "unknown-name") if secret in shown]
