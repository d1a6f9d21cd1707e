import json

import pytest

from ciel_eval.core.secrets import Secrets

RANDOM = "Zq81" * 10
HEADERS = "Proc-Type: 4,ENCRYPTED\nDEK-Info: AES-128-CBC,1F"
PEM = f"-----BEGIN RSA PRIVATE KEY-----\n{HEADERS}\n\n{RANDOM}\n-----END RSA PRIVATE KEY-----"


@pytest.mark.parametrize(
    "name",
    [
        "SEARCH_CREDENTIALS",
        "PGPASSWORD",
        "MYSQL_PWD",
        "BASIC_AUTH",
        "OPENAI_API_KEY",
        "INPUT_GITHUB-TOKEN",
        "SLACK_WEBHOOK_URL",
        "db_password",
        "APIKEY",
        "SMTP_PASS",
    ],
)
def test_a_variable_with_a_secrets_name_is_masked_in_each_form(name):
    secrets = Secrets({name: " a/secret+value\n"})
    assert secrets.mask("a/secret+value, a%2Fsecret%2Bvalue and a/secret%2Bvalue") == "***, *** and ***"


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("GOOGLE_APPLICATION_CREDENTIALS", "/keys/app.json"),
        ("PWD", "/home/ana/app"),
        ("SORT_KEY", "created_at"),
        ("POSTGRES_PASSWORD", "postgres"),
        ("DB_PASSWORD", "admin"),
        ("DB_PASSWORD", "password"),
        ("AUTH_PROVIDER", "keycloak"),
        ("TOKENIZERS_PARALLELISM", "disabled"),
        ("KEY_FILE", "keys/service.json"),
        ("OPENAI_API_KEY", "ollama"),
    ],
)
def test_settings_and_placeholders_do_not_garble_answers(name, value):
    assert Secrets({name: value}).mask(value) == value


def test_the_password_in_a_variables_url_is_masked_whatever_its_name():
    url = "postgresql+psycopg://app:correct-horse@db/shop"
    assert Secrets({"DATABASE_URL": url}).mask(url) == "postgresql+psycopg://app:***@db/shop"


@pytest.mark.parametrize("password", ["hunter2", "monkeys", "a1!b", "482913"])
def test_a_short_password_is_masked_but_not_inside_another_word(password):
    mask = Secrets({"DB_PASSWORD": password}).mask
    assert (
        mask(f"no login with '{password}', pw_{password} or 密码{password}") == "no login with '***', pw_*** or 密码***"
    )
    assert mask(f"{password}7 x{password}") == f"{password}7 x{password}"


@pytest.mark.parametrize(
    "value",
    [json.dumps({"user": "ana", "client_secret": RANDOM}), f"Server=db;Password={RANDOM};Port=1", f"a\n{RANDOM}\nb"],
)
def test_a_secret_inside_a_variable_is_masked_on_its_own(value):
    assert Secrets({"CONNECTION" if ";" in value else "CREDENTIALS": value}).mask(RANDOM) == "***"


@pytest.mark.parametrize("before", ["", "key=", "密钥", "\\n", "%3D"])
def test_a_vendors_key_is_known_by_its_shape(before):
    prefixes = "sk- sk-proj- sk-ant-api03- ghp_ github_pat_ glpat- hf_ npm_ gsk_ xai- pplx- r8_ tvly- lsv2_pt_ xoxb-1"
    prefixes = [*prefixes.split(), "sk_live_", "rk_test_", "ya29.", "AQ."]
    keys = [*(prefix + RANDOM for prefix in prefixes), f"AIza{RANDOM[:35]}", f"eyJ{RANDOM}.eyJ{RANDOM}.{RANDOM}", PEM]
    assert {Secrets().mask(f"{before}{key} failed") for key in keys} == {f"{before}*** failed"}


@pytest.mark.parametrize(
    "text",
    [
        "a risk-assessment-for-the-whole-organisation, and sk-learn-is-a-library-for-python",
        "Bearer authentication-and-authorization is a scheme",
        "postgres://user:password@host and https://example.com:8080/a@b",
        "Use sk-proj-xxxxxxxxxxxxxxxxxxxxxxxx or Bearer YOUR_API_KEY_12345678",
        "Password: must have 12 characters. The password is too short.",
        '{"reset_password": false, "max_token": 1000, "next_page_token": "a1b2c3d4e5", "authorization": "approved"}',
        "api_key: ${SEARCH_KEY}",
    ],
)
def test_ordinary_text_stays(text):
    secrets = Secrets()
    assert secrets.mask(secrets.add_fields(text)) == text


@pytest.mark.parametrize(
    "data",
    [
        {"login": [{"dbPassword": "hunter2 is long"}]},
        json.dumps(json.dumps({"body": json.dumps({"api_key": "hunter2-is-long"})})),
        """password = 'hunter2 "is" long', and so on""",
        r'{"password": "a\"hunter2 long"}',
        "Authorization: Basic hunter2+long==",
        "my password is hunter2long, thanks",
        "db:\n  password: hunterlong\n",
        "user=ana password=hunterlong host=db",
    ],
)
def test_a_secret_is_known_by_the_name_of_its_field(data):
    shown = json.dumps(Secrets().add_fields(data))
    assert "hunter" not in shown and "long" not in shown


def test_the_secrets_of_env_files_are_known(tmp_path):
    (tmp_path / "app").mkdir()
    (tmp_path / ".env").write_text(
        "\ufeffA_KEY=first-secret # ours\r\nexport B_TOKEN='second secret'\r\nMODEL=a-long-name\r\n"
        'C_SECRET = "third\\"secret"\nD_KEY=\nE_PASSWORD=four#th one',
        "utf-8",
    )
    (tmp_path / "app/.env.local").write_text("F_KEY=fifth-secret")
    (tmp_path / "app/.env.example").write_text("F_KEY=something")
    secrets = Secrets()
    secrets.add_env_files(tmp_path / "app")
    said = 'first-secret, second secret, third"secret, four#th one, fifth-secret, a-long-name, something'
    assert secrets.mask(said) == "***, ***, ***, ***, ***, a-long-name, something"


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
