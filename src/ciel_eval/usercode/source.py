"""Where a function named as `app.py:answer` or `pkg.mod:answer` is written."""

import ast
import os
import re
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path

from ciel_eval.core.digest import digest
from ciel_eval.core.errors import UsageError
from ciel_eval.core.provider import Runtime
from ciel_eval.files import MEGABYTE, read_bytes

_LARGEST_SOURCE = 64 * MEGABYTE


def split_target(target: str) -> tuple[str, str]:
    """Return the file or module, and the function's name in it."""
    module, _, name = (part.strip() for part in target.rpartition(":"))
    if not (module.endswith(".py") or _is_dotted(module)) or not _is_dotted(name):
        raise UsageError(f"'{target}' does not name a Python function; write FILE.py:NAME or package.module:NAME")
    return module, name


def split_node_target(target: str) -> tuple[str, str]:
    """Return the file, and the name of its export: the default one unless another is named."""
    if not (parts := re.fullmatch(r"(.+\.[cm]?[jt]sx?)\s*(?::\s*([\w$]+(?:\.[\w$]+)*))?", target.strip())):
        raise UsageError(f"'{target}' does not name a JavaScript or TypeScript function; write FILE.ts:NAME")
    return parts[1], parts[2] or "default"


def source_digest(target: str, runtime: Runtime, *, with_imports: bool = False) -> str:
    """Digest the function's file, so that a report can say that it was edited. Baselines hold this digest.

    `with_imports` adds the project's modules that the file imports, directly or through one another.
    """
    module, name = split_target(target)
    if (start := source_file(target, runtime)) is None:
        return digest(module, name)
    roots = [start.parent, *(root for root in _roots(runtime) if "site-packages" not in root.parts)]
    files, seen, sources = [start], {start.resolve()}, []
    for file in files:  # it grows as imports are found
        source = read_bytes(file, "Python file", _LARGEST_SOURCE).replace(b"\r\n", b"\n")
        sources.append(source.hex())
        for imported in _imported_files(source, file, roots) if with_imports else ():
            if imported.resolve() not in seen:
                seen.add(imported.resolve())
                files.append(imported)
    return digest(*sources, name)


def source_file(target: str, runtime: Runtime) -> Path | None:
    """Return the file of a Python function, or None if its module is not in the project."""
    module, _ = split_target(target)
    return runtime.folder / module if module.endswith(".py") else _find(module.split("."), _roots(runtime))


def _roots(runtime: Runtime) -> list[Path]:
    return [runtime.folder / root for root in ("", "src", *runtime.env.get("PYTHONPATH", "").split(os.pathsep))]


def _imported_files(source: bytes, file: Path, roots: Sequence[Path]) -> Iterator[Path]:
    """Yield the files under `roots` that the source's import statements name, also those inside functions."""
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(source)
    except (SyntaxError, ValueError, RecursionError):  # it may be written for a newer Python than ours
        return
    for node in ast.walk(tree):
        if isinstance(node, ast.Import | ast.ImportFrom):
            package, level = (node.module or "", node.level) if isinstance(node, ast.ImportFrom) else ("", 0)
            within = file.resolve().parents[level - 1 : level] if level else roots
            for alias in node.names:
                parts = f"{package}.{alias.name}".strip(".").split(".")
                # Importing a.b.c runs a and a.b too, and `from . import x` runs the package itself.
                yield from filter(None, (_find(parts[:end], within) for end in range(not level, len(parts) + 1)))


def _find(module: Sequence[str], roots: Sequence[Path]) -> Path | None:
    path = "/".join(module) or "."
    files = (root / file for root in roots for file in (f"{path}/__init__.py", f"{path}.py"))
    return next((file for file in files if file.is_file()), None)


def _is_dotted(text: str) -> bool:
    return all(part.isidentifier() for part in text.split("."))
