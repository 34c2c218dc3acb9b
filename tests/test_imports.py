"""Imports point one way, in the order that the manual gives, and the light entry points stay light."""

import ast
import functools
import graphlib
import importlib.util
import itertools
import re
import subprocess
import sys
from pathlib import Path

import pytest

import tilewright
from tilewright.passes.order import LOWERING, NORMALISING
from tilewright.passes.phases.repack_operands import repack_operands
from tilewright.passes.phases.split_k import split_k

SOURCE = Path(tilewright.__file__).parents[1]
MODULES = {
    ".".join(path.relative_to(SOURCE).with_suffix("").parts).removesuffix(".__init__"): path
    for path in (SOURCE / "tilewright").rglob("*.py")
}
PAGE = (Path(__file__).parents[1] / "docs" / "architecture.md").read_text(encoding="utf-8")
TABLE = PAGE.partition("## Packages")[2].partition("\n## ")[0]
ORDER = [name for cell in re.findall(r"^\| (`.*?) \|", TABLE, re.MULTILINE) for name in re.findall(r"\w+", cell)]


def imports_in(text, package):
    """Each of our modules that the text imports, the name that it takes, and whether that is put off until a call.

    Imports that are only for type checking do not count.
    """
    pending = [(ast.parse(text), False)]
    for node, is_late in pending:
        if isinstance(node, ast.Import):
            yield from ((alias.name, "", is_late) for alias in node.names if alias.name in MODULES)
        elif isinstance(node, ast.ImportFrom):
            module = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            for alias in node.names if module in MODULES else ():
                whole = f"{module}.{alias.name}"
                yield (whole, "", is_late) if whole in MODULES else (module, alias.name, is_late)
        elif isinstance(node, ast.If) and ast.unparse(node.test).endswith("TYPE_CHECKING"):
            pending += ((child, is_late) for child in node.orelse)
        else:
            pending += ((child, is_late or isinstance(node, ast.FunctionDef)) for child in ast.iter_child_nodes(node))


@functools.cache
def imports_of(module):
    path = MODULES[module]
    package = module if path.stem == "__init__" else module.rpartition(".")[0]
    return list(imports_in(path.read_text(encoding="utf-8"), package))


def package_of(module, name=""):
    """A name taken from `tilewright` itself counts for the package that defines it."""
    if module == "tilewright" and name in tilewright.__all__:
        module = getattr(tilewright, name).__module__
    return [*module.split("."), ""][1]


def package_imports():
    """Each module, its package, and a package that it imports. The two entry points belong to none."""
    edges = [(each, package_of(each), package_of(*found[:2])) for each in MODULES for found in imports_of(each)]
    return [(module, own, other) for module, own, other in edges if own in ORDER and other in ORDER]


@pytest.mark.parametrize(
    ("text", "found"),
    [
        ("import os, tilewright.cli.run as run", [("tilewright.cli.run", "", False)]),
        ("from tilewright import cli", [("tilewright.cli", "", False)]),
        ("from ..cli import main", [("tilewright.cli", "main", False)]),
        ("def f():\n    from . import expr", [("tilewright.ir.expr", "", True)]),
        ("if TYPE_CHECKING:\n    import tilewright.cli", []),
    ],
)
def test_every_form_of_import_is_seen(text, found):
    assert list(imports_in(text, "tilewright.ir")) == found


def test_the_manual_lists_every_package_once():
    assert sorted(ORDER) == sorted({package_of(module) for module in MODULES} - {"", "__main__"})


def test_imports_point_one_way():
    assert [(module, other) for module, own, other in package_imports() if ORDER.index(other) > ORDER.index(own)] == []


def test_no_modules_import_one_another_as_they_load():
    graph = {module: {other for other, _, is_late in imports_of(module) if not is_late} for module in MODULES}
    assert len(list(graphlib.TopologicalSorter(graph).static_order())) == len(MODULES)  # a cycle raises, and is named


def folder_of(module):
    return module if MODULES[module].stem == "__init__" else module.rpartition(".")[0]


def test_no_packages_import_one_another_even_inside_functions():
    """At any depth, and a folder counts as one with the folders inside it."""
    graph = {}
    for module in MODULES.keys() - {"tilewright", "tilewright.__main__"}:
        for other, name, _ in imports_of(module):
            other = (
                getattr(tilewright, name).__module__ if other == "tilewright" and name in tilewright.__all__ else other
            )
            ours, theirs = module.split("."), other.split(".")
            depth = sum(itertools.takewhile(bool, map(str.__eq__, ours, theirs))) + 1
            if depth <= min(len(ours), len(theirs)) and (depth == 2 or folder_of(module) != folder_of(other)):
                graph.setdefault(".".join(ours[:depth]), set()).add(".".join(theirs[:depth]))
    assert "tilewright.passes" in list(graphlib.TopologicalSorter(graph).static_order())  # a cycle raises


def test_no_pass_imports_another():
    homes = {each.run.__module__ for each in NORMALISING + LOWERING} | {split_k.__module__, repack_operands.__module__}

    def home_of(module):
        return next((home for home in homes if f"{module}.".startswith(f"{home}.")), None)

    importers = MODULES.keys() - {"tilewright.passes.order", "tilewright.passes.manager"}
    edges = [(module, other) for module in importers for other, _, _ in imports_of(module)]
    assert [(module, other) for module, other in edges if home_of(other) not in (None, home_of(module))] == []


def test_private_names_stay_in_their_modules():
    assert [(each, name) for each in MODULES for _, name, _ in imports_of(each) if re.match("_[^_]", name)] == []


def test_the_simulator_shares_only_chip_data_with_the_compiler():
    used = {other for _, own, other in package_imports() if own == "simulator"}
    assert used <= {"errors", "locks", "chips", "cache", "simulator"}


def test_the_language_loads_no_heavy_library(python_env):
    script = "import sys, tilewright.language; print(*{'numpy', 'torch', 'rich', 'ml_dtypes'} & set(sys.modules))"
    loaded = subprocess.run([sys.executable, "-c", script], env=python_env, capture_output=True, check=True).stdout
    assert loaded.split() == []
