"""Imports run one way, and each library that the core imports is declared."""

import ast
import sys
import tomllib
from graphlib import TopologicalSorter
from importlib.metadata import packages_distributions
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parents[1]

# Each may import only those before it.
LAYERS = [
    "errors",
    "digests",
    "io",
    "data",
    "cache",
    "networks",
    "acceleration",
    "metrics",
    "transforms",
    "handlers",
    "inference.drawn",
    "prompts",
    "support",
    "report",
    "inference",
    "run",
    "inference.segmenter",
    "inference.exports",
    "scoring",
    "training",
    "finetuning",
    "demo",
    "label",
    "cli",
]
TENSORS_ONLY = {"networks": {"errors", "digests"}, "metrics": {"errors"}}


def imports(node):
    """The modules that some code imports when it runs."""
    if isinstance(node, ast.Import):
        yield from (alias.name for alias in node.names)
    elif isinstance(node, ast.ImportFrom):
        yield from (node.module, *(f"{node.module}.{alias.name}" for alias in node.names))
    elif not (isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING"):
        for child in ast.iter_child_nodes(node):
            yield from imports(child)


IMPORTS = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts): set(imports(ast.parse(path.read_text())))
    for path in (ROOT / "monai_fss").rglob("*.py")
    if path.name != "__init__.py"
}


def layer(module):
    name = ".".join(module.split(".")[1:3])
    return name if name in LAYERS else name.partition(".")[0]


def test_layers_import_only_those_below():
    edges = [(module, other) for module, imported in IMPORTS.items() for other in imported & IMPORTS.keys()]
    assert ("monai_fss.cli", "monai_fss.inference.bundle") in edges
    for module, other in edges:
        allowed = TENSORS_ONLY.get(layer(module), LAYERS[: LAYERS.index(layer(module))])
        assert layer(other) in {*allowed, layer(module)}, f"{module} imports {other}"


def test_no_modules_import_each_other():
    order = list(TopologicalSorter(IMPORTS).static_order())
    assert order.index("monai_fss.errors") < order.index("monai_fss.cli")


def test_the_core_imports_only_declared_and_pinned_libraries():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    lines = project["dependencies"] + project["optional-dependencies"]["prompts"]
    declared = {canonicalize_name(Requirement(line).name) for line in lines}
    pinned = {line.partition("==")[0] for line in (ROOT / "constraints.txt").read_text().splitlines()}
    assert declared <= set(map(canonicalize_name, pinned))
    providers = packages_distributions()
    for module, imported in IMPORTS.items():
        libraries = {name.partition(".")[0] for name in imported} - sys.stdlib_module_names - {"monai_fss"}
        for library in libraries if layer(module) != "label" else ():
            assert declared & set(map(canonicalize_name, providers[library])), f"{module} imports {library}"
