"""The imports go one way, also those made by name."""

import ast
import re
from graphlib import TopologicalSorter

import pytest

import dcapm
from tests.conftest import ROOT


def module_name(path):
    parts = path.relative_to(ROOT).with_suffix("").parts
    return ".".join(("dcapm",) * (parts[0] == "experiments") + parts).removesuffix(".__init__")


FILES = {module_name(p): p for top in ("dcapm", "experiments") for p in (ROOT / top).rglob("*.py")}
# Every module that calls `import_module`, and all that it may import that way.
BY_NAME = {
    "dcapm": [f"dcapm.{home}" for home in dcapm._HOMES.values()],
    **{
        f"dcapm.{group}.registry": [
            name for name in FILES if re.fullmatch(rf"dcapm\.{group}\.(?!registry)\w+", name)
        ]
        for group in ("methods", "metrics", "data", "models")
    },
    "dcapm.study.artefacts": [],  # the package that its caller names
}


def imports(name):
    package = name if FILES[name].stem == "__init__" else name.rpartition(".")[0]
    for node in ast.walk(ast.parse(FILES[name].read_text("utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = [package.rsplit(".", node.level - 1)[0]] if node.level else []
            module = ".".join([*base, *filter(None, [node.module])])
            for inner in (f"{module}.{alias.name}" for alias in node.names):
                yield inner if inner in FILES else module
        elif isinstance(node, ast.Constant) and node.value in FILES.keys() - {"dcapm"}:
            yield from (other for other in FILES if other.startswith(node.value))
    yield from BY_NAME.get(name, ())


GRAPH = {name: set(imports(name)) for name in FILES}


def reached(prefix):
    found, waiting = set(), [name for name in FILES if name.startswith(prefix)]
    while waiting:
        new = GRAPH.get(waiting.pop(), set()) - found
        found |= new
        waiting += new
    return found


def test_there_is_no_import_cycle():
    assert {n for n, path in FILES.items() if "import_module(" in path.read_text()} == set(BY_NAME)
    assert set(FILES) <= set(TopologicalSorter(GRAPH).static_order())


@pytest.mark.parametrize(
    ("part", "strangers"),
    [
        ("store", "methods|metrics|run|study|report"),
        ("pipeline", "store|run|study|report|data|models"),
        ("run", "study|report"),
        ("study", "experiments|cli"),
        ("report", "study|api"),
    ],
)
def test_a_part_knows_nothing_of_those_after_it(part, strangers):
    assert not [n for n in reached(f"dcapm.{part}") if re.match(rf"dcapm\.({strangers})\b", n)]


def test_only_the_commands_import_hydra():
    users = {name for name, found in GRAPH.items() if any(n.startswith("hydra") for n in found)}
    assert users and all(name.startswith("dcapm.cli") for name in users)


def test_experiments_take_methods_and_metrics_from_their_jobs():
    """Or a measure would outlive a change of the method behind it."""
    for name in (name for name in FILES if name.startswith("dcapm.experiments")):
        assert not [n for n in GRAPH[name] if re.match(r"dcapm(\.api|\.me\w+\.\w+)?$", n)], name


def test_nothing_branches_on_the_name_of_a_kind():
    branch = re.compile(r"""[=!]= "(picture|text|table)"|"(picture|text|table)" [=!]=""")
    assert not [name for name, path in FILES.items() if branch.search(path.read_text("utf-8"))]
