"""Which functions on the failing stack differ between two environments?"""

import ast
import difflib
import glob
from collections.abc import Iterator

from packaging.utils import canonicalize_name

from orchestrator.investigate.context import Context
from orchestrator.investigate.trials import TrialResult
from orchestrator.model.finding import Change
from orchestrator.model.lock import moves
from orchestrator.model.observation import Symptom
from orchestrator.model.probe import Probe
from orchestrator.search.oracle import judge
from orchestrator.system.syntax import syntax_tree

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
        sources = _source(old_files.get(frame.path, ""), before), _source(new_files[frame.path], after)
        found[frame.path, name] = Change(owner, frame.path, name, _diff(owner, (good, bad), sources))
    return tuple(found.values())


def class_changes(
    context: Context, pair: tuple[Probe, Probe], old: tuple[str, str], new: tuple[str, str]
) -> tuple[Change, ...]:
    """Compare a torch module's `__init__` and `forward`, and the methods that they call, in two environments.

    Each gives the class by its module and its name.
    """
    methods = []
    for probe, (module, name) in zip(pair, (old, new), strict=True):
        stem = glob.escape(module.replace(".", "/"))
        files = context.read(probe, [f"{stem}.py", f"{stem}/__init__.py"])
        if not files:
            return ()
        path, text = next(iter(files.items()))
        own = ((full, node) for full, node in functions(text) if full.rpartition(".")[0] == name)
        methods.append(
            {full.rpartition(".")[2]: (ast.unparse(node), _source(text, node)) for full, node in own}
        )
    owner, found = canonicalize_name(new[0].partition(".")[0]), []
    code = " ".join(side[name][0] for side in methods for name in ("__init__", "forward") if name in side)
    for method in (name for name in methods[1] | methods[0] if f"{name}(" in code):
        before, after = (side.get(method, ("", [])) for side in methods)
        if before[0] != after[0]:
            found.append(Change(owner, path, f"{new[1]}.{method}", _diff(owner, pair, (before[1], after[1]))))
    return tuple(found)


def _diff(owner: str, pair: tuple[Probe, Probe], sources: tuple[list[str], list[str]]) -> str:
    old, new = (f"{owner} {one.lock.versions.get(owner, 'absent') if one.lock else ''}" for one in pair)
    return "\n".join(list(difflib.unified_diff(*sources, fromfile=old, tofile=new, lineterm=""))[:MOST_LINES])


def parsed(source: str) -> ast.Module:
    """Return a file's syntax tree, which is empty if this Python cannot read it."""
    return syntax_tree(source) or ast.Module([], [])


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
