"""Which functions on the failing stack differ between two environments?"""

import ast
import difflib
import glob
import warnings
from collections.abc import Iterator

from orchestrator.investigate.context import Context
from orchestrator.investigate.trials import TrialResult
from orchestrator.model.finding import Change
from orchestrator.model.lock import moves
from orchestrator.model.observation import Symptom
from orchestrator.search.oracle import judge

MOST_LINES = 400
EVERYWHERE = "*.dist-info/WHEEL"
"""Every environment has such a file, which tells a file that is absent from one that could not be read."""
Function = ast.FunctionDef | ast.AsyncFunctionDef


def changes(context: Context, symptom: Symptom, pair: tuple[TrialResult, TrialResult]) -> tuple[Change, ...]:
    """Compare the passing and the failing run of a pair."""
    good, bad = (result.probe for result in pair)
    error = judge(symptom, pair[1].observation).error
    if not (good.lock and bad.lock and error):
        return ()
    moved = {move.name for move in moves(good.lock, bad.lock)}
    frames = [frame for frame in error.frames if frame.distribution in moved]
    if not frames:
        return ()
    patterns = [*sorted({glob.escape(frame.path) for frame in frames}), EVERYWHERE]
    old_files, new_files = context.read(good, patterns), context.read(bad, patterns)
    old, new = (
        {path: list(functions(text)) for path, text in files.items() if path.endswith(".py")}
        for files in (old_files, new_files)
    )
    found = {}
    for frame in frames if old_files else ():
        around = [(name, node) for name, node in new.get(frame.path, ()) if frame.line in lines_of(node)]
        if not around:
            continue
        name, after = max(around, key=lambda one: one[1].lineno)
        # A property's getter and setter share a name, as do overloads.
        namesakes = [node for other, node in old.get(frame.path, ()) if other == name]
        if ast.unparse(after) in map(ast.unparse, namesakes):
            continue
        before = min(
            reversed(namesakes), key=lambda node: _decorators(node) != _decorators(after), default=None
        )
        owner = frame.distribution or ""
        diff = difflib.unified_diff(
            _source(old_files.get(frame.path, ""), before),
            _source(new_files[frame.path], after),
            fromfile=f"{owner} {good.lock.versions.get(owner, 'absent')}",
            tofile=f"{owner} {bad.lock.versions.get(owner)}",
            lineterm="",
        )
        found[frame.path, name] = Change(owner, frame.path, name, "\n".join(list(diff)[:MOST_LINES]))
    return tuple(found.values())


def parsed(source: str) -> ast.Module:
    """Return a file's syntax tree, which is empty if this Python cannot read it."""
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(source)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return ast.Module([], [])


def _decorators(node: Function) -> list[str]:
    return list(map(ast.unparse, node.decorator_list))


def functions(source: str) -> Iterator[tuple[str, Function]]:
    """Yield each function with its qualified name. Docstrings are taken out, as their changes break nothing."""
    waiting: list[tuple[str, ast.AST]] = [("", parsed(source))]
    for prefix, parent in waiting:
        for node in ast.iter_child_nodes(parent):
            waiting.append(
                (f"{prefix}{node.name}." if isinstance(node, Function | ast.ClassDef) else prefix, node)
            )
            if isinstance(node, Function):
                if ast.get_docstring(node) is not None:
                    node.body = node.body[1:] or [ast.Pass()]
                yield prefix + node.name, node


def lines_of(node: ast.stmt | ast.expr) -> range:
    first = min(one.lineno for one in (node, *getattr(node, "decorator_list", ())))
    return range(first, (node.end_lineno or first) + 1)


def _source(text: str, node: Function | None) -> list[str]:
    return text.split("\n")[lines_of(node).start - 1 : lines_of(node).stop - 1] if node else []
