"""Recognise a file of tests, which runs none of them when it is started as a script."""

import ast
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Literal

from orchestrator.system.syntax import syntax_tree

_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
_MAY_RUN_THEM = frozenset({"__main__", "globals", "main", "run_tests", "TextTestRunner", "__subclasses__"})
_SET_UP = re.compile(
    r"(?:^|\.)(?:importorskip|filterwarnings|simplefilter|basicConfig|load_dotenv|use|set_\w+|\w*seed\w*)$"
    r"|^(?:sys\.path|os\.environ)\."
)
"""Calls that prepare for tests, and are not a script's own work."""


def runner_needed(path: Path) -> Literal["pytest", "unittest"] | None:
    """Return the runner for a file that defines tests, and does nothing to run them."""
    try:
        tree = syntax_tree(path.read_bytes())
    except OSError:
        return None
    tests = [node for node in (tree.body if tree else ()) if _is_test(node)]
    steps = [
        node for node in (tree.body if tree else ()) if not isinstance(node, (*_FUNCTIONS, ast.ClassDef))
    ]
    # A script that does its own work may have a function of such a name left over.
    is_named = path.stem.startswith("test") or path.stem.endswith("_test")
    if not (tree and tests) or not (is_named or all(map(_only_sets_up, steps))):
        return None
    callers = [*steps, *(node for node in tree.body if isinstance(node, _FUNCTIONS) and node not in tests)]
    names = {getattr(test, "name", "") for test in tests}
    if _names_in(steps) & _MAY_RUN_THEM or _names_in(callers) & names:
        return None
    is_plain = all(isinstance(test, ast.ClassDef) and _has_base(test, "TestCase") for test in tests)
    return (
        "unittest"
        if is_plain and path.stem.isidentifier() and "pytest" not in _names_in([tree])
        else "pytest"
    )


def _is_test(node: ast.stmt) -> bool:
    if isinstance(node, ast.ClassDef) and (node.name.startswith("Test") or _has_base(node, "TestCase")):
        return any(isinstance(inner, _FUNCTIONS) and inner.name.startswith("test") for inner in node.body)
    return isinstance(node, _FUNCTIONS) and node.name.startswith("test_")


def _has_base(node: ast.ClassDef, ending: str) -> bool:
    return any(ast.unparse(base).endswith(ending) for base in node.bases)


def _only_sets_up(node: ast.stmt) -> bool:
    match node:
        case ast.Expr(value=ast.Call(func=called)):
            return bool(_SET_UP.search(ast.unparse(called)))
        case ast.Try() | ast.If():
            return all(_only_sets_up(inner) for inner in (*node.body, *node.orelse))
    is_docstring = isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
    return is_docstring or isinstance(node, ast.Import | ast.ImportFrom | ast.Assign | ast.AnnAssign)


def _names_in(nodes: Iterable[ast.AST]) -> set[object]:
    """Return the variables, attributes and constants that this code mentions."""
    fields = {ast.Name: "id", ast.Attribute: "attr", ast.Constant: "value"}
    inner = (found for node in nodes for found in ast.walk(node))
    return {getattr(node, field) for node in inner for kind, field in fields.items() if type(node) is kind}
