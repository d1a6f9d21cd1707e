"""Decides which base-URL variables can point at the recorder, and where their requests then go.

A variable that we set hides the value that the application would have given it later, from a `.env` file or as a
fallback in its code. So one that the environment lacks is set only when the project shows what that value would be,
and a vendor's own address gets only keys that the vendor issued.
"""

import os
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice
from pathlib import Path
from urllib.parse import urlsplit

from ciel_eval.core.secrets import env_assignments
from ciel_eval.files import MEGABYTE, read_if_possible, relative_name
from ciel_eval.providers.presets import PRESETS

STAND_IN_KEY = "sk-no-key-in-"  # and the variable's name
KEY_VARIABLE = re.compile(r"[A-Z][A-Z0-9_]*_(KEY|TOKEN)")


@dataclass(frozen=True)
class _Vendor:
    preset: str
    variables: tuple[str, ...]  # that hold its address. Its own SDK reads the first.
    address: str | None = None  # where that SDK goes when the variable is not set
    key_form: str = ""  # of the keys that it issues. Any other belongs to a gateway, whose address we may not see.
    conflict: str | None = None  # a word in a project whose clients would misread the variable


_VENDORS = (
    _Vendor(
        "openai",
        ("OPENAI_BASE_URL", "OPENAI_API_BASE"),
        "https://api.openai.com/v1",
        r"sk-(proj-|svcacct-|.*T3BlbkFJ)",
        "azureopenai",
    ),
    _Vendor(
        "anthropic",
        ("ANTHROPIC_BASE_URL", "ANTHROPIC_API_BASE", "ANTHROPIC_API_URL"),
        "https://api.anthropic.com",
        r"sk-ant-",
    ),
    _Vendor(
        "gemini",
        ("GOOGLE_GEMINI_BASE_URL", "GEMINI_API_BASE"),
        "https://generativelanguage.googleapis.com",
        r"AIza|AQ\.",
    ),
    _Vendor("vertex", ("GOOGLE_VERTEX_BASE_URL", "ANTHROPIC_VERTEX_BASE_URL")),
    _Vendor("azure", ("AZURE_OPENAI_ENDPOINT", "AZURE_API_BASE")),
    _Vendor("groq", ("GROQ_BASE_URL",)),
    _Vendor("ollama", ("OLLAMA_BASE_URL", "OLLAMA_API_BASE")),
    _Vendor("vllm", ("VLLM_BASE_URL",)),
)
_MOST_FILES = 20_000
_NOT_THE_PROJECT = re.compile(r"\.git(hub)?|node_modules|site-packages|__pycache__|\..*cache|\.(tox|next|ciel-eval)")
_ENV_FILE = re.compile(r"\.env.*|.*\.env")
_SAMPLE = re.compile(r"[._-](example|sample|template|dist)\b")
_CODE_OR_CONFIG = re.compile(
    r"[^.]+|.*\.(py|[cm]?[jt]sx?|go|rs|rb|java|kt|cs|php|(ba|z)?sh|ps1|ya?ml|toml|json|ini|cfg|conf|properties)"
)
_RESULTS_FILE = '{\n "format":'
_LOADS_FROM_OUTSIDE = re.compile(r"""(dotenv|env.file|config\(\{ *path).*(home\(|homedir|expanduser|~/|[(=:] *["']/)""")
# The variable is handed to a client as it is, with no fallback.
_PASSED_ON = r"""base_?url *[=:] *(os\.(getenv|environ\.get)\(["']{0}["']\)|process\.env\.{0}) *[,)}}]"""


@dataclass(frozen=True)
class Route:
    variable: str
    address: str
    # Where the environment does not name the address, the keys that are known to belong there. None allows any.
    keys: frozenset[str] | None = None

    @cached_property
    def preset(self) -> str | None:
        """The vendor whose own host this is."""
        host = urlsplit(self.address).hostname or ""
        return next((name for name, one in PRESETS.items() if one.hosts and re.fullmatch(one.hosts, host)), None)

    def url_for(self, path: str) -> str:
        """Return the real URL of a request that came to this path, which begins with the address's own."""
        address = urlsplit(self.address)
        # The AI SDK takes Anthropic's address to end in /v1, and the vendor's own SDK does not.
        lacks_version = self.keys is not None and self.preset == "anthropic" and path.startswith("/messages")
        return f"{address.scheme}://{address.netloc}{'/v1' * lacks_version}{path}"


@dataclass
class Routing:
    routes: list[Route] = field(default_factory=list)
    stand_in_keys: dict[str, str] = field(default_factory=dict)
    doubts: dict[str, str] = field(default_factory=dict)  # why a variable was left alone, by its name


def find_routes(env: Mapping[str, str], tree: Path, folder: Path, wanted_keys: Collection[str] = ()) -> Routing:
    """Find the variables that can point at the recorder, and the real address behind each.

    `wanted_keys` name the variables without which the application would not get as far as a request.
    """
    project, routing = _Project(tree, folder), Routing()
    for name in filter(KEY_VARIABLE.fullmatch, wanted_keys):
        if not env.get(name) and (name in env or not project.values_of(name)):
            routing.stand_in_keys[name] = STAND_IN_KEY + name
    env = {**env, **routing.stand_in_keys}
    for vendor in _VENDORS:
        if stated := [name for name in vendor.variables if name in env]:
            routing.routes += [Route(name, env[name]) for name in stated if _is_plain_address(env[name])]
        elif isinstance(found := _unstated_route(vendor, env, project), Route):
            routing.routes.append(found)
        elif found:
            routing.doubts[vendor.variables[0]] = found
    return routing


def _unstated_route(vendor: _Vendor, env: Mapping[str, str], project: "_Project") -> Route | str | None:
    """Return the route to a vendor whose address is not set, or why it is in doubt, or None if it seems unused."""
    key_names = PRESETS[vendor.preset].keys
    if not any(env.get(name) or project.values_of(name, nearby=True) for name in key_names):
        return None
    if not project.is_small:
        return f"the project has more than {_MOST_FILES:,} files that could set it"
    naming = [(file, name) for file, values in project.env_files.items() for name in vendor.variables if name in values]
    if naming:
        (file, name), values = naming[0], project.env_files[naming[0][0]]
        # A request that carries a key which only this file holds shows that the application has loaded it.
        keys = frozenset(values[key] for key in key_names if values.get(key) and key not in env)
        if len(naming) == 1 and keys and _is_plain_address(values[name]):
            return Route(name, values[name], keys)
        return f"{project.shown(file)} sets it, and may or may not be loaded"
    if not vendor.address:
        return None
    if doubted := next((file for file, text in project.texts.items() if _may_set(vendor, text)), None):
        return f"{project.shown(doubted)} may give it another value"
    places = (env, *project.env_files.values())
    is_issued = re.compile(f"{vendor.key_form}|{STAND_IN_KEY}").match
    if not any(is_issued(values.get(name, "").strip()) for values in places for name in key_names):
        return f"{key_names[0]} holds no key that {urlsplit(vendor.address).hostname} issued"
    known = (value.strip() for values in places for value in values.values())
    return Route(vendor.variables[0], vendor.address, frozenset(filter(is_issued, known)))


def _may_set(vendor: _Vendor, text: str) -> bool:
    """Tell whether a source file, in lower case, could give the vendor's address a value of its own."""
    if (vendor.conflict and vendor.conflict in text) or ("env" in text and _LOADS_FROM_OUTSIDE.search(text)):
        return True
    for name in (name for name in map(str.lower, vendor.variables) if name in text):
        harmless = rf"""^\s*(#|//)|{_PASSED_ON.format(name)}|["']{re.escape(vendor.address or "")}/?["']"""
        if any(name in line and not re.search(harmless, line) for line in text.splitlines()):
            return True
    return False


def _is_plain_address(address: str) -> bool:
    """Tell whether a base URL is free of a login, a query and a variable, which clients read in different ways."""
    return re.fullmatch(r"https?://[\w.:\[\]-]+(/[^\s?#@$]*)?", address) is not None


class _Project:
    """The files that could give the application an address. Each is read at most once, and only when asked for."""

    def __init__(self, tree: Path, folder: Path) -> None:
        self._folder = folder.resolve()
        repositories = (place for place in (self._folder, *self._folder.parents) if (place / ".git").exists())
        self._root = next(repositories, tree.resolve() if self._folder.is_relative_to(tree.resolve()) else self._folder)

    def shown(self, file: Path) -> str:
        return relative_name(file, self._folder)

    def values_of(self, name: str, *, nearby: bool = False) -> list[str]:
        files = self._nearby_env_files if nearby else self.env_files
        return [values[name] for values in files.values() if values.get(name)]

    @property
    def is_small(self) -> bool:
        return len(self._files) <= _MOST_FILES

    @cached_property
    def env_files(self) -> dict[Path, dict[str, str]]:
        return self._nearby_env_files | _read_env_files(self._files)

    @cached_property
    def texts(self) -> dict[Path, str]:
        """In lower case, the other files that speak of an address or of loading variables."""
        others = (file for file in self._files if not _ENV_FILE.fullmatch(file.name))
        texts = ((file, read_if_possible(file, MEGABYTE).lower()) for file in others)
        words = ("_base", "_api_url", "azureopenai", "dotenv", "env-file", "env_file")
        return {
            file: text
            for file, text in texts
            if any(word in text for word in words) and not text.startswith(_RESULTS_FILE)
        }

    @cached_property
    def _nearby_env_files(self) -> dict[Path, dict[str, str]]:
        files: list[Path] = []
        for place in (self._folder, *self._folder.parents):
            with suppress(OSError):
                files += place.glob(".env*")
        return _read_env_files(files)

    @cached_property
    def _files(self) -> list[Path]:
        return list(islice(self._walk(), _MOST_FILES + 1))

    def _walk(self) -> Iterator[Path]:
        for place, folders, names in os.walk(self._root):
            if "pyvenv.cfg" in names:
                folders.clear()
                continue
            folders[:] = [one for one in folders if not _NOT_THE_PROJECT.fullmatch(one)]
            yield from (Path(place, one) for one in names if _CODE_OR_CONFIG.fullmatch(one) or _ENV_FILE.fullmatch(one))


def _read_env_files(files: Sequence[Path]) -> dict[Path, dict[str, str]]:
    loadable = (file for file in files if _ENV_FILE.fullmatch(file.name) and not _SAMPLE.search(file.name))
    return {file: env_assignments(read_if_possible(file, MEGABYTE)) for file in loadable}
