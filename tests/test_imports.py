"""Imports point one way, and the light entry points stay light."""

import ast
import subprocess
import sys
from pathlib import Path

import tilewright

# A package may import from those before it.
ORDER = ["errors", "locks", "chips", "cache", "ir", "layouts", "frontend", "language", "passes", "codegen", "compiler"]
ORDER += ["reference", "simulator", "profile", "deploy", "runtime", "tune", "templates", "blas", "ops", "compat"]
ORDER += ["ge", "cli"]
ROOT = Path(tilewright.__file__).parent


def imports_of(path):
    """The packages that a file imports when it runs; those named only for type checking do not count."""
    pending = [ast.parse(path.read_text(encoding="utf-8"))]
    for node in pending:
        if isinstance(node, ast.ImportFrom) and (node.module or "").startswith("tilewright"):
            yield from node.module.split(".")[1:2] or [alias.name for alias in node.names]
        elif not (isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING"):
            pending += ast.iter_child_nodes(node)


def package_imports():
    for path in ROOT.rglob("*.py"):
        package = path.relative_to(ROOT).parts[0].removesuffix(".py")
        if not package.startswith("__"):
            yield from ((path, package, other) for other in imports_of(path) if other in ORDER)


def test_imports_point_one_way():
    assert [(str(path), other) for path, own, other in package_imports() if ORDER.index(other) > ORDER.index(own)] == []


def test_the_simulator_shares_only_chip_data_with_the_compiler():
    assert {other for _, own, other in package_imports() if own == "simulator"} <= {
        "errors",
        "locks",
        "chips",
        "cache",
        "simulator",
    }


def test_the_language_loads_no_heavy_library(python_env):
    script = "import sys, tilewright.language; print(*{'numpy', 'torch', 'rich', 'ml_dtypes'} & set(sys.modules))"
    assert (
        subprocess.run([sys.executable, "-c", script], env=python_env, capture_output=True, check=True).stdout.strip()
        == b""
    )
