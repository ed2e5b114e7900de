"""Imports follow the order of the layers, and have no cycles."""

import ast
from graphlib import TopologicalSorter

from tests.support import ROOT

LAYERS = [
    "version",
    "typing",
    "diagnostics",
    "exceptions",
    "io",
    "validation",
    "plotting",
    "linalg",
    "neighbors",
    "preprocessing",
    "core",
    "ratios",
    "binomial",
    "discrete",
    "latent",
    "manifold",
    "mixtures",
    "studies",
    "analysis",
    "cli",
    "datasets",
    "highdim",
    "__main__",
]
MODULES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
    for path in (ROOT / "idbayes").rglob("*.py")
}
del MODULES["idbayes"]


def find_imports(path):
    """Return the package's modules that the file at `path` imports, also inside functions."""
    names = set()
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            names |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            members = {f"{node.module}.{alias.name}" for alias in node.names}
            names |= {name if name in MODULES else node.module for name in members}
    return names & set(MODULES)


IMPORTS = {name: find_imports(path) for name, path in MODULES.items()}


def test_imports_follow_the_layer_order():
    def get_layer(name):
        return LAYERS.index(name.split(".")[1])

    upward_imports = [
        (importer, imported)
        for importer, imported_modules in IMPORTS.items()
        for imported in imported_modules
        if get_layer(imported) > get_layer(importer)
    ]
    assert upward_imports == []


def test_only_the_command_reads_files():
    readers = {
        name
        for name, imported_modules in IMPORTS.items()
        if "idbayes.io.formats" in imported_modules
    }
    assert {name for name in readers if ".io." not in name} == {"idbayes.analysis.loading"}


def test_import_graph_is_acyclic():
    assert set(TopologicalSorter(IMPORTS).static_order()) == set(MODULES)
