"""Each layer imports only from those below it, and heavy libraries only where they belong."""

import ast
from functools import cache

import pytest
from support import REPOSITORY

PACKAGE = REPOSITORY / "gpubof"
# From the bottom up. Those in one row may import from each other.
LAYERS = [
    "core",
    "runtime",
    "ops",
    "data",
    "features saliency selection vocabulary encoding classify",
    "channel",
    "combining inputs vectors tuning borrowing engine",
    "cache",
    "frames estimator",
    "retrieval",
    "recipes explanation",
    "experiment",
    "report studies",
    "cli __main__",
]
HEIGHTS = {name: height for height, row in enumerate(LAYERS) for name in row.split()}


def imports_in(source, package):
    """The full name of all that a module imports, and whether it does so inside a function."""
    tree = ast.parse(source)
    functions = [node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef)]
    deferred = {inner for function in functions for inner in ast.walk(function)}
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from ((alias.name, node in deferred) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            above = package[: len(package) + 1 - node.level] if node.level else ()
            module = ".".join([*above, *filter(None, [node.module])])
            yield from ((f"{module}.{alias.name}", node in deferred) for alias in node.names)


@cache
def all_imports():
    """(file, its layer, what it imports, whether inside a function) for the whole package."""
    found = []
    for file in sorted(PACKAGE.rglob("*.py")):
        path = file.relative_to(REPOSITORY)
        if (layer := path.parts[1].removesuffix(".py")) != "__init__":
            names = imports_in(file.read_bytes(), path.parts[:-1])
            found += [(str(path), layer, *one) for one in names]
    return found


def points_up(layer, name):
    """A public name such as `gpubof.SVM` hides its layer, and so counts as the top."""
    package, inner = [*name.split("."), "__version__"][:2]
    ours = package == "gpubof" and inner != "__version__"
    return ours and HEIGHTS.get(inner, len(LAYERS) - 1) > HEIGHTS[layer]


@pytest.mark.parametrize(
    ("source", "up"),
    [
        ("from gpubof.core.stage import Stage", False),
        ("from . import timing", False),
        ("from gpubof import __version__", False),
        ("import gpubof.ops.sift", True),
        ("from gpubof import engine", True),
        ("from gpubof import SVM", True),
        ("from ..data import batches", True),
        ("def lazy():\n    from gpubof.cli.main import main", True),
    ],
)
def test_every_spelling_of_an_import_is_seen(source, up):
    [(name, _)] = imports_in(source, ("gpubof", "runtime"))
    assert points_up("runtime", name) == up


def test_imports_point_down():
    assert [(file, name) for file, layer, name, _ in all_imports() if points_up(layer, name)] == []


def test_only_the_command_line_knows_hydra():
    assert {layer for _, layer, name, _ in all_imports() if name.startswith("hydra")} == {"cli"}


def test_only_operations_know_the_kernel_compilers():
    compilers = ("numba", "llvmlite", "triton")
    assert {layer for _, layer, name, _ in all_imports() if name.startswith(compilers)} == {"ops"}


def test_scikit_learn_is_imported_only_when_it_is_needed():
    eager = [(file, name) for file, _, name, deferred in all_imports() if not deferred]
    assert [(file, name) for file, name in eager if name.startswith("sklearn")] == []
