"""Python environments for a base commit. Each is a layer: it imports today's packages, and installs into itself."""

import json
import os
import re
import shutil
import subprocess
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from ciel_eval.core.errors import UnfitBaseline
from ciel_eval.files import MEGABYTE
from ciel_eval.usercode import child_env, layer

# Prints the fields of an Interpreter. A package that was installed from a folder says so (PEP 610).
_DESCRIBE = """
import glob, json, os, site, sys, sysconfig, urllib.parse
finders = [module for name, module in sys.modules.items() if name.startswith("__editable__")]
mapped = [os.path.dirname(path) for finder in finders for path in getattr(finder, "MAPPING", {}).values()]
packages, copied = {}, []
for folder in sys.path:
    for about in glob.glob(os.path.join(glob.escape(folder), "*.dist-info")):
        name, file = os.path.basename(about).split("-")[0].lower(), os.path.join(about, "direct_url.json")
        if packages.setdefault(name, about) == about and os.path.isfile(file):
            origin = json.load(open(file, encoding="utf-8"))
            if "dir_info" in origin and not origin["dir_info"].get("editable"):
                copied.append(urllib.parse.unquote(urllib.parse.urlsplit(origin["url"]).path))
scripts = [sysconfig.get_path("scripts"), os.path.dirname(sys.executable)]
scripts += [os.path.join(site.getuserbase(), "bin")] if site.ENABLE_USER_SITE else []
print(json.dumps([sys.executable, sys.prefix, sys.path + mapped, scripts, packages, copied]))
"""
SITE_FOLDERS = ("site-packages", "dist-packages")
_LAYER_MODULE = "_ciel_eval_layer"
_SCRIPTS = "Scripts" if os.name == "nt" else "bin"
_SHEBANG_BYTES = 1024


@dataclass(frozen=True)
class Interpreter:
    executable: str
    prefix: str
    imports_from: list[str]
    script_folders: list[str]
    packages: dict[str, str]  # by name, the dist-info folder of the one that an import finds
    copied_from: list[str]  # the folders that packages were installed from, unless as editable

    @property
    def site_folders(self) -> list[str]:
        return [folder for folder in self.imports_from if Path(folder).name in SITE_FOLDERS]

    def installed(self) -> dict[Path, int]:
        """Give a value that changes when a package is installed or removed."""
        found = (about for folder in self.site_folders for about in Path(folder).glob("*.dist-info"))
        return {about: about.stat().st_mtime_ns for about in found}


def describe(python: str, folder: Path, env: Mapping[str, str]) -> Interpreter | None:
    """Ask an interpreter where it imports from. None if it does not run."""
    with suppress(OSError, ValueError, IndexError, subprocess.SubprocessError):
        command = [python, "-B", "-c", _DESCRIBE]
        printed = subprocess.check_output(command, cwd=folder, env=child_env(env), stderr=subprocess.DEVNULL)
        return Interpreter(*json.loads(printed.splitlines()[-1]))
    return None


def python_in(environment: Path) -> Path:
    return environment / _SCRIPTS / "python"


def layer_on_venv(venv: Path, copy: Path) -> None:
    """Make `copy` a layer on a virtual environment, with the same programs. None of them is run."""
    for packages in _site_folders(venv):
        _borrow(copy / packages.relative_to(venv), [str(packages)])
    for file in [venv / "pyvenv.cfg", *venv.glob(f"{_SCRIPTS}/*")]:
        program = copy / file.relative_to(venv)
        program.parent.mkdir(parents=True, exist_ok=True)
        if file.is_symlink() or file.stat().st_size > MEGABYTE:  # the interpreter, or another compiled program
            program.symlink_to(os.path.realpath(file))
        elif file.is_file():
            content = file.read_bytes()
            is_script = b"\0" not in content  # it names its interpreter by an absolute path
            program.write_bytes(content.replace(os.fsencode(venv), os.fsencode(copy)) if is_script else content)
            shutil.copymode(file, program)


def layer_on_interpreter(python: Interpreter, venv: Path, env: Mapping[str, str]) -> None:
    """Make `venv` a layer on any interpreter's packages, with copies of its scripts, such as pip, that run in it."""
    try:
        command = [python.executable, "-I", "-m", "venv", "--without-pip", str(venv)]
        subprocess.run(command, env=child_env(env), capture_output=True, check=True)
    except (OSError, subprocess.SubprocessError):
        raise UnfitBaseline(f"its set-up needs an environment, and '{python.executable} -m venv' fails") from None
    for packages in _site_folders(venv):
        _borrow(packages, python.site_folders)
    shebang = re.compile(re.escape(os.fsencode(Path(python.executable).parent)) + rb"/python[\d.]*")
    for script in _scripts(python.script_folders):
        with suppress(OSError), script.open("rb") as file:
            opening = file.readline(_SHEBANG_BYTES) + file.readline(_SHEBANG_BYTES)  # a long path takes two lines
            if opening.startswith(b"#!") and shebang.search(opening):
                with (venv / _SCRIPTS / script.name).open("xb") as copy:
                    copy.write(shebang.sub(lambda _: os.fsencode(python_in(venv)), opening) + file.read())
                shutil.copymode(script, copy.name)


def _site_folders(venv: Path) -> list[Path]:
    return [*venv.glob("lib/*/site-packages"), *venv.glob("Lib/site-packages")]


def _scripts(folders: Iterable[str]) -> Iterator[Path]:
    return (file for folder in dict.fromkeys(folders) for file in Path(folder).glob("*") if os.path.isfile(file))  # noqa: PTH113


def _borrow(packages: Path, folders: list[str]) -> None:
    packages.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(layer.__file__, packages / f"{_LAYER_MODULE}.py")
    # Such files are read in the order of their names, and the layer's own editable installs must come first.
    (packages / "zz-working-tree.pth").write_text(f"import {_LAYER_MODULE}; {_LAYER_MODULE}.borrow({folders!a})\n")
