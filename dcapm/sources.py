"""A user's function: finding it by its import path, and a hash of the code that it runs."""

import ast
import inspect
import pkgutil
import sys
from collections.abc import Iterator
from contextlib import suppress
from importlib.util import resolve_name
from pathlib import Path
from typing import Any

from dcapm.errors import DcapmError, cause
from dcapm.hashing import digest

LIBRARIES = {"site-packages", "dist-packages"}
NOT_HASHED = {"dcapm", "torch", "torchvision", "timm", "transformers", *sys.stdlib_module_names}


def imported(function: Any, setting: str) -> Any:
    """A function, given as itself or as `package.module:name`."""
    if function is None:
        raise DcapmError(f"{setting} needs a value: add {setting}=package.module:name")
    if not callable(function):
        if (here := str(Path.cwd())) not in sys.path:  # the installed command does not look there
            sys.path.append(here)
        try:
            if not callable(found := pkgutil.resolve_name(function)):
                raise TypeError(f"it is a {type(found).__name__}")
            return found
        except Exception as error:
            raise DcapmError(
                f"{setting}: could not import a function {function!r} ({cause(error)}). Name it as "
                "package.module:name, for a module that is installed or lies in this folder."
            ) from error
    return function


def name_of(function: Any) -> str:
    if function is None or isinstance(function, str):
        return str(function).replace(":", ".").rpartition(".")[2]
    function = getattr(function, "func", function)  # of a partial
    return str(getattr(function, "__name__", type(function).__name__)).strip("<>")


def open_parameters(function: Any) -> set[str]:
    """Those after the first three that no `partial` has set."""
    names = list(inspect.signature(function).parameters)[3:] if callable(function) else []
    return set(names) - set(getattr(function, "keywords", ()))


def module_of(path: str) -> str:
    return path.partition(":")[0] if ":" in path else path.rpartition(".")[0]


def code_of(path: str, *parts: Any) -> str:
    """A hash of the module in `path`, those of `parts`, and all that they import, bar libraries."""
    home, function = path.replace(":", ".").split("."), imported(path, path)
    waiting = [".".join(home[:end]) for end in range(1, len(home))]
    waiting += [getattr(part, "__module__", "") for part in (function, *parts)]
    sources: dict[str, str] = {}
    while waiting:
        name = waiting.pop()
        if name not in sources and (file := _own_file(name, home[0])):
            tree = ast.parse(file.read_bytes())
            sources[name] = ast.unparse(tree)  # without comments and layout
            waiting += _imports(tree, name if file.stem == "__init__" else name.rpartition(".")[0])
    return digest(sorted(sources.values()))


def _own_file(name: str, package: str) -> Path | None:
    """A module's source, found without running it: an import inside a function has yet to."""
    top, places, spec = name.partition(".")[0], None, None
    if top in NOT_HASHED and name != "dcapm.peers":  # which has no revision but its source
        return None
    for end, _ in enumerate(parts := name.split("."), 1):
        with suppress(KeyError):  # a namespace package whose parent is not imported
            found = (f.find_spec(".".join(parts[:end]), places) for f in sys.meta_path)
            spec = next(filter(None, found), None)
        places = list(spec.submodule_search_locations or ()) if spec else []
        file = Path(spec.origin or "") if spec else Path()
        if not spec or (top != package and LIBRARIES & set(file.parts)):
            return None
    return file if file.suffix == ".py" else None


def _imports(tree: ast.AST, package: str) -> Iterator[str]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            with suppress(ImportError):
                yield (module := resolve_name("." * node.level + (node.module or ""), package))
                yield from (f"{module}.{alias.name}" for alias in node.names)
