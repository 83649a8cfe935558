"""Holds the code to the rules in docs/architecture.md that import-linter cannot state."""

import ast
from collections import Counter
from graphlib import TopologicalSorter

import grimp

from tests.support.programs import ROOT

PACKAGE = ROOT / "consumer/redrive"


def test_no_folder_has_more_than_14_modules():
    paths = [path for root in (PACKAGE, ROOT / "tests") for path in root.rglob("*.py")]
    counts = Counter(path.parent for path in paths if path.name != "__init__.py")
    assert {folder: count for folder, count in counts.items() if count > 14} == {}


def test_every_folder_of_the_package_says_what_it_is_for():
    folders = {path.parent for path in PACKAGE.rglob("*.py")}
    docstrings = {each: ast.get_docstring(ast.parse((each / "__init__.py").read_text())) for each in folders}
    assert [folder for folder, docstring in docstrings.items() if not docstring] == []


def test_there_is_no_import_cycle_even_for_type_checking():
    graph = grimp.build_graph("redrive", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    # Sorting raises CycleError, with the cycle, if there is one.
    assert set(TopologicalSorter(imports).static_order()) == graph.modules


def test_only_a_partition_or_a_queue_changes_its_own_state():
    owners = ("partition", "progress", "spill", "queue", "key_queues", "key_order", "stage", "breaker")
    changed = [
        f"{path.name}:{node.lineno}"
        for path in PACKAGE.glob("core/**/*.py")
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.Attribute)
        and ast.unparse(node.value).endswith(owners)
        and (node.attr.startswith("_") or not isinstance(node.ctx, ast.Load))
    ]
    assert changed == []
