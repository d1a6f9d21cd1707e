"""Where requests would be sent. No test here sends one, since some of the addresses are vendors'."""

import pytest

from ciel_eval.capture.routes import Route, find_routes

KEYED = {"OPENAI_API_KEY": "sk-proj-dummy"}
OPENAI = {"OPENAI_BASE_URL": "https://api.openai.com/v1"}


def addresses(workspace, env, files=(), **options):
    for name, text in dict(files).items():
        workspace.write(name, text)
    routing = find_routes(env, workspace.path, workspace.path, **options)
    return {route.variable: route.address for route in routing.routes}, routing


@pytest.mark.parametrize(
    "files",
    [
        {},
        {".env.example": "OPENAI_BASE_URL=https://gateway.example/v1", "README.md": "Set OPENAI_BASE_URL."},
        {"app.py": 'OpenAI(base_url=os.getenv("OPENAI_BASE_URL"))  \n# or set OPENAI_BASE_URL'},
        {"app.ts": 'const base = process.env.OPENAI_BASE_URL ?? "https://api.openai.com/v1";'},
        {
            "node_modules/openai/index.js": "readEnv('OPENAI_BASE_URL')",
            "venv/pyvenv.cfg": "",
            "venv/a.py": "OPENAI_BASE_URL",
        },
        {"results.json": '{\n "format": 1, "warnings": ["set OPENAI_BASE_URL"]}', "app.py": "load_dotenv()"},
    ],
)
def test_the_vendors_address_stands_where_nothing_could_replace_it(workspace, files):
    assert addresses(workspace, KEYED, files)[0] == OPENAI


@pytest.mark.parametrize(
    ("name", "text"),
    [
        (".env", "OPENAI_BASE_URL=https://gateway.example/v1"),
        ("config/prod.env", "export OPENAI_API_BASE='https://gateway.example/v1'"),
        ("app.py", 'OpenAI(base_url=os.getenv("OPENAI_BASE_URL", "https://gateway.example/v1"))'),
        ("app.py", 'os.environ.setdefault("OPENAI_BASE_URL", GATEWAY)'),
        ("app.py", 'class Settings(BaseSettings):\n    openai_base_url: str = "https://gateway.example/v1"'),
        ("app.py", 'load_dotenv(Path.home() / ".secrets")'),
        ("app.py", 'load_dotenv("/etc/app/settings")'),
        ("app.ts", 'new OpenAI({ baseURL: process.env.OPENAI_BASE_URL || "https://gateway.example/v1" })'),
        ("app.ts", "new AzureOpenAI({ endpoint })"),
        ("bin/start", 'export OPENAI_BASE_URL="${OPENAI_BASE_URL:-https://gateway.example/v1}"'),
    ],
)
def test_a_variable_that_the_project_may_set_is_left_alone(workspace, name, text):
    found, routing = addresses(workspace, KEYED, {name: text})
    assert found == {}
    assert name in routing.doubts["OPENAI_BASE_URL"]


@pytest.mark.parametrize("name", ["OPENAI_API_KEY", "ANTHROPIC_API_KEY", "GEMINI_API_KEY"])
def test_a_gateways_key_gets_no_route_to_the_vendor(workspace, name):
    found, routing = addresses(workspace, {name: "sk-of-a-gateway"})
    assert (found, len(routing.doubts)) == ({}, 1)


def test_a_vendor_gets_only_its_own_keys(workspace):
    env = {"GEMINI_API_KEY": "AQ.dummy", "OTHER_KEY": "AIzaDummy", "GATEWAY_KEY": "sk-of-a-gateway", "EMPTY": ""}
    [route] = addresses(workspace, env)[1].routes
    assert route.keys == {"AQ.dummy", "AIzaDummy"}


def test_only_the_variables_that_are_set_are_replaced(workspace):
    env = {**KEYED, "OPENAI_API_BASE": "http://gateway.example/v1", "ANTHROPIC_BASE_URL": "https://me:pw@a.example"}
    assert addresses(workspace, env)[0] == {"OPENAI_API_BASE": "http://gateway.example/v1"}
    assert addresses(workspace, {})[0] == {}


def test_an_address_from_a_file_takes_only_that_files_key(workspace):
    files = {".env": "OPENAI_BASE_URL=https://gateway.example/v1\nOPENAI_API_KEY=its-key"}
    [route] = addresses(workspace, {}, files)[1].routes
    assert (route.address, route.keys) == ("https://gateway.example/v1", {"its-key"})
    assert addresses(workspace, {}, {".env.local": "OPENAI_BASE_URL=https://other.example/v1"})[0] == {}


def test_a_stand_in_never_hides_a_key(workspace):
    wanted = ["OPENAI_API_KEY", "GROQ_API_KEY", "ANTHROPIC_API_KEY", "LD_PRELOAD"]
    found, routing = addresses(
        workspace, {"ANTHROPIC_API_KEY": "sk-ant-dummy"}, {".env": "GROQ_API_KEY=b"}, wanted_keys=wanted
    )
    assert list(routing.stand_in_keys) == ["OPENAI_API_KEY"]
    assert list(found) == ["OPENAI_BASE_URL", "ANTHROPIC_BASE_URL"]


def test_a_vendor_is_known_by_its_whole_host():
    hosts = ("api.openai.com", "shop.openai.azure.com", "api.openai.com.gateway.example", "localhost:8000")
    assert [Route("BASE", f"https://{host}/v1").preset for host in hosts] == ["openai", "azure", None, None]


def test_anthropics_version_is_added_for_a_client_that_leaves_it_out(workspace):
    [route] = addresses(workspace, {"ANTHROPIC_API_KEY": "sk-ant-dummy"})[1].routes
    assert {route.url_for(path) for path in ("/messages", "/v1/messages")} == {"https://api.anthropic.com/v1/messages"}
