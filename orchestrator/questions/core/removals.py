"""Explain a name that a release removed: how its definition changed, and what its deprecation warning advised."""

import ast
import builtins
import difflib
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from orchestrator.model.finding import Removal
from orchestrator.model.lock import moves
from orchestrator.model.observation import Symptom
from orchestrator.model.oracle import judge
from orchestrator.model.signature import Signature
from orchestrator.model.trial import TrialResult
from orchestrator.questions.core.context import Context
from orchestrator.questions.core.source import EVERYWHERE, Function, lines_of, parsed

MOST_LINES = 60
_ERRORS = (
    r"module '(?P<module>[\w.]+)' has no attribute '(?P<name>\w+)'",
    r"cannot import name '(?P<name>\w+)' from '(?P<module>[\w.]+)'",
    r"No module named '(?P<module>\w+\.[\w.]+)'",
    r"'(?P<owner>\w+)' (?:object )?has no attribute '(?P<name>\w+)'",
    r"(?P<owner>[\w.]+)\(\) got an unexpected keyword argument '(?P<name>\w+)'",
)
_DEPRECATION = re.compile("deprecat|FutureWarning|remove", re.IGNORECASE)


@dataclass(frozen=True)
class _Missing:
    name: str = ""
    """Empty if it is the module that is missing."""
    module: str = ""
    owner: str = ""
    """The class that lacks an attribute, or the function that lacks a parameter."""

    def __str__(self) -> str:
        return ".".join(filter(None, [self.module, self.owner, self.name]))


def removal(context: Context, symptom: Symptom, pair: tuple[TrialResult, TrialResult]) -> Removal | None:
    """Return what became of the name that the failing run misses, if the passing run's source defines it."""
    good, bad = (result.probe for result in pair)
    error = judge(symptom, pair[1].observation).error
    if not (good.lock and bad.lock and error and (missing := _missing(error))):
        return None
    moved = [move for move in moves(good.lock, bad.lock) if move.before and good.lock.get(move.name)]
    for move in moved:
        top = missing.module.partition(".")[0] or move.name.replace("-", "_")
        if len(moved) > 1 and top.lower() != move.name.replace("-", "_"):
            continue
        files = context.read(good, [f"{top}.py", f"{top}/**/*.py"])
        for path, node in _definitions(missing, files):
            if not (later := context.read(bad, [path, EVERYWHERE])):
                return None
            lines = lines_of(node) if isinstance(node, ast.stmt) else range(1, files[path].count("\n") + 2)
            diff = _diff(files[path], later.get(path, ""), lines)
            if any(line.startswith("-") and missing.name in line for line in diff):
                head = [f"--- {move.name} {move.before}", f"+++ {move.name} {move.after or 'absent'}"]
                advice = next(_warnings(node, missing), "")
                release = f"{move.name} {move.before}"
                return Removal(
                    str(missing), release, good.id, path, "\n".join(head + diff[:MOST_LINES]), advice
                )
    return None


def _missing(error: Signature) -> _Missing | None:
    found = (re.search(pattern, error.printed or error.text) for pattern in _ERRORS)
    missing = next((_Missing(**match.groupdict()) for match in found if match), None)
    return None if not missing or missing.owner in ("NoneType", *dir(builtins)) else missing


def _definitions(missing: _Missing, files: dict[str, str]) -> Iterator[tuple[str, ast.AST]]:
    """Yield the places that provide a name, the likeliest first."""
    stem = missing.module.replace(".", "/")
    own = [path for path in (f"{stem}.py", f"{stem}/__init__.py") if path in files]
    if not missing.name:
        yield from ((path, parsed(files[path])) for path in own)
        return
    *classes, last = (missing.owner or missing.name).split(".")
    wanted = classes[-1] if classes else last
    defines = re.compile(rf"(?m)^\s*(?:def|class) {wanted}\b")
    for path in [
        *own,
        *sorted(path for path, text in files.items() if defines.search(text) and path not in own),
    ]:
        tree = parsed(files[path])
        if not missing.owner:
            yield from ((path, node) for node in _bindings(tree, missing.name))
            continue
        for owner in _bindings(tree, wanted):
            for node in _bindings(owner, last) if classes else [owner]:
                inner = _bindings(node, missing.name) if isinstance(node, ast.ClassDef) else [node]
                yield from ((path, found) for found in inner)
    # A module may import the name from one that still has it.
    for path in own:
        imports = (node for node in parsed(files[path]).body if isinstance(node, ast.ImportFrom))
        yield from (
            (path, node) for node in imports if missing.name in ast.unparse(node).replace(",", " ").split()
        )


def _bindings(scope: ast.AST, name: str) -> Iterator[ast.stmt]:
    """Yield the statements of a module or a class that define a name, or that serve it from `__getattr__`."""
    for node in ast.iter_child_nodes(scope):
        if isinstance(node, Function | ast.ClassDef):
            if node.name == name:
                yield node
            elif node.name == "__getattr__":
                branches = (branch for branch in ast.walk(node) if isinstance(branch, ast.If))
                yield from (branch for branch in branches if repr(name) in ast.unparse(branch.test))
        elif isinstance(node, ast.Assign | ast.AnnAssign):
            if name in map(ast.unparse, node.targets if isinstance(node, ast.Assign) else [node.target]):
                yield node
        elif isinstance(node, ast.If | ast.Try):
            yield from _bindings(node, name)


def _diff(before: str, after: str, lines: range) -> list[str]:
    """Return the part of a file's diff that is about these of its old lines."""
    old, new, kept = before.splitlines(), after.splitlines(), []
    for kind, start, stop, first, last in difflib.SequenceMatcher(None, old, new).get_opcodes():
        own = old[max(start, lines.start - 1) : min(stop, lines.stop - 1)]
        kept += [(" " if kind == "equal" else "-") + line for line in own]
        if kind != "equal" and (own or start in lines):
            kept += [f"+{line}" for line in new[first:last][: MOST_LINES // 4]]
    return kept


def _warnings(definition: ast.AST, missing: _Missing) -> Iterator[str]:
    """Yield the words of each deprecation in a definition, or else its code."""
    is_parameter = missing.owner and isinstance(definition, Function) and definition.name != missing.name
    parts: Sequence[ast.AST] = definition.body if isinstance(definition, ast.If) else [definition]
    if isinstance(definition, ast.Module):
        parts = [node for node in definition.body if isinstance(node, ast.Expr)]
    elif isinstance(definition, ast.ClassDef):
        parts = [
            *definition.decorator_list,
            *_bindings(definition, "__init__"),
            *_bindings(definition, "__new__"),
        ]
    for call in (node for part in parts for node in ast.walk(part) if isinstance(node, ast.Call)):
        code = ast.unparse(call)
        if not (
            re.search("warn|deprecat", ast.unparse(call.func), re.IGNORECASE) and _DEPRECATION.search(code)
        ):
            continue
        if not is_parameter or missing.name in code:
            given = [*call.args, *(word.value for word in call.keywords)]
            sentences = (text for argument in given if " " in (text := _text(argument)))
            yield next(sentences, code)


def _text(node: ast.AST) -> str:
    """Return a string as it is written, with the code of what is filled in."""
    if isinstance(node, ast.JoinedStr):
        return "".join(map(_text, node.values))
    if isinstance(node, ast.FormattedValue):
        return f"{{{ast.unparse(node.value)}}}"
    return node.value if isinstance(node, ast.Constant) and isinstance(node.value, str) else ""
