"""What a library's source says of a failure: which functions changed, and whether two errors are one."""

import ast
import builtins
import difflib
import glob
import re
import sys
from collections.abc import Collection, Iterable, Iterator
from itertools import combinations

from packaging.utils import canonicalize_name

from orchestrator.model.events import Note
from orchestrator.model.failure_identity import (
    Likeness,
    identity,
    likeness,
    only_adds_words,
    own_places,
    says_the_same,
)
from orchestrator.model.finding import Change
from orchestrator.model.lock import moves
from orchestrator.model.observation import Comparisons, Symptom
from orchestrator.model.oracle import judge
from orchestrator.model.probe import Probe
from orchestrator.model.signature import Frame, Signature
from orchestrator.model.trial import TrialResult
from orchestrator.questions.core.context import Context
from orchestrator.questions.core.messages import Message
from orchestrator.system.syntax import syntax_tree

MOST_LINES = 400
EVERYWHERE = "*.dist-info/WHEEL"
"""A file that every environment has. It tells a file that is absent from one that could not be read."""
_BISECTOR = "torch/_inductor/compiler_bisector.py"
# Code that was never compiled runs through these two wrappers as well.
_IN_COMPILER = re.compile(r"torch/_(?:inductor/|functorch/_?aot_|dynamo/(?!eval_frame|external_utils))")
_OF_COMPILER = re.compile(r"^torch\._(?:dynamo|inductor)\.", re.MULTILINE)
Function = ast.FunctionDef | ast.AsyncFunctionDef


def compiler_advice(context: Context, symptom: Symptom, bad: TrialResult) -> list[Note]:
    """Return how to go on with PyTorch's own bisector, if the failure is in the compiler of a torch that has it."""
    error, probe = judge(symptom, bad.observation).error, bad.probe
    if not (error and probe.launch):
        return []
    if not (
        any(_IN_COMPILER.match(frame.path) for frame in error.frames) or _OF_COMPILER.search(error.printed)
    ):
        return []
    source = context.read(probe, [_BISECTOR]).get(_BISECTOR)
    if source is None:
        return []
    message = Message.COMPILER_BISECTOR if '"run"' in source else Message.COMPILER_BISECTOR_BY_HAND
    return [message(probe=probe.id[:8], command=probe.launch.by_hand(on_gpus=True))]


def changes(context: Context, symptom: Symptom, pair: tuple[TrialResult, TrialResult]) -> tuple[Change, ...]:
    """Return the functions on the failing stack that differ between a passing and a failing run."""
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
        name, after = max(around, key=lambda named: named[1].lineno)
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
    old, new = (f"{owner} {probe.lock.versions.get(owner, 'absent') if probe.lock else ''}" for probe in pair)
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
    first = min(part.lineno for part in (node, *getattr(node, "decorator_list", ())))
    return range(first, (node.end_lineno or first) + 1)


def _source(text: str, node: Function | None) -> list[str]:
    return text.split("\n")[lines_of(node).start - 1 : lines_of(node).stop - 1] if node else []


Seen = tuple[Signature, TrialResult]


def compare_errors(
    context: Context,
    symptom: Symptom,
    results: Iterable[TrialResult],
    neighbours: Iterable[Iterable[TrialResult]],
) -> Comparisons:
    """Settle the doubtful pairs among the errors that a symptom's check had in these runs.

    Two wordings are joined only if one release has the first and the next has the second, as `neighbours` show.
    """
    found, check = dict[frozenset[object], bool](), symptom.check
    for runs, adjacent in [(results, False), *((pair, True) for pair in neighbours)]:
        errors = {
            identity(error): (error, run) for run in runs if (error := run.observation.failures.get(check))
        }
        for first, other in combinations(errors.values(), 2):
            if likeness(first[0], other[0], edited=symptom.edited) in (Likeness.SAME, Likeness.DIFFERENT):
                continue
            if says_the_same(first[0], other[0]):
                same = None if adjacent else _was_moved(context, first, other)
            else:
                same = _was_reworded(context, first, other) if adjacent else None
            if same is not None:
                found[frozenset([identity(first[0]), identity(other[0])])] = same
    return found


def _was_moved(context: Context, first: Seen, other: Seen) -> bool | None:
    """Return whether one place took the other's over, as opposed to both being there in one release."""
    present = []
    for (error, _), (other_error, other_run) in ((first, other), (other, first)):
        frames = own_places(error, other_error)
        files = _read(context, other_run, frames)
        if not files:
            return None
        present.append(any(_defines(files.get(frame.path), frame.function) for frame in frames))
    # A library often reroutes the calls to a check, and keeps the old caller for other work.
    one_raiser = first[0].frames[-1].function == other[0].frames[-1].function != "<module>"
    return not (all(present) if one_raiser else any(present))


def _was_reworded(context: Context, first: Seen, other: Seen) -> bool:
    """Return whether the words that set each message apart are only in the source of its own release."""
    messages = [" ".join(error.printed.split()) for error, _ in (first, other)]
    texts = [
        set(_texts(_read(context, run, error.frames[-1:]).get(error.frames[-1].path, "")))
        for error, run in (first, other)
    ]
    ours, theirs = (
        {text for text in texts[side] if text in messages[side] and text not in messages[1 - side]}
        for side in (0, 1)
    )
    if ours or theirs:
        return not (ours & texts[1] or theirs & texts[0])
    if any(text in messages[0] for text in texts[0] & texts[1]):
        return False  # One template was filled in with other values.
    return only_adds_words(first[0], other[0])  # The message comes from compiled code.


def _read(context: Context, run: TrialResult, frames: Iterable[Frame]) -> dict[str, str]:
    paths = sorted({glob.escape(frame.path) for frame in frames if frame.distribution})
    return context.read(run.probe, [*paths, EVERYWHERE]) if paths else {}


def _defines(source: str | None, function: str) -> bool:
    if source is None or function.startswith("<"):
        return source is not None
    return bool(re.search(rf"\b(?:def|class) {re.escape(function)}\b", source))


def _texts(source: str) -> Iterator[str]:
    """Yield the strings of several words in a file, each piece of a template apart."""
    for node in ast.walk(parsed(source)):
        if isinstance(node, ast.Constant) and isinstance(node.value, str):
            pieces = (piece.split() for piece in re.split(r"\{[^{}]*\}|%(?:\(\w+\))?[\d.]*[a-z]", node.value))
            yield from (" ".join(words) for words in pieces if len(words) > 1)


def calls_only(context: Context, result: TrialResult, error: Signature, packages: Collection[str]) -> bool:
    """Return whether the user's statements that led to an error use nothing but these packages and Python itself.

    A variable may hold what another package made, so a statement with one does not count.
    """
    own = [
        frame
        for frame in error.frames
        if not frame.distribution and not frame.path.startswith(("/", "<frozen"))
    ]
    inside = (frame.path for frame in error.frames if frame.distribution in packages)
    modules = {*(re.split(r"[/.]", path)[0] for path in inside), *sys.stdlib_module_names}
    modules.update(name.replace("-", "_") for name in packages)

    def is_apart(frame: Frame) -> bool:
        tree = parsed(context.lab.own_source(result.probe, frame.path))
        known = {*dir(builtins), *(other.function for other in own)}
        known.update(name for name, module in _imports(tree) if module in modules)
        used = _names_read(tree, frame.line)
        return used is not None and known.issuperset(used)

    return bool(own) and all(map(is_apart, own))


def modules_used(context: Context, result: TrialResult, error: Signature) -> dict[str, bool]:
    """Return the modules that the failing file imports, and whether the failing statement uses each.

    A call that is refused leaves no frame in the module that refused it.
    """
    if not error.frames or (frame := error.frames[-1]).path.startswith(("/", "<")):
        return {}
    if frame.distribution:
        tree = parsed(_read(context, result, [frame]).get(frame.path, ""))
    else:
        tree = parsed(context.lab.own_source(result.probe, frame.path))
    imports = dict(_imports(tree))
    used = {imports.get(name) for name in _names_read(tree, frame.line) or ()}
    return {
        module: module in used
        for module in imports.values()
        if module and module not in sys.stdlib_module_names
    }


def _imports(tree: ast.Module) -> Iterator[tuple[str, str]]:
    """Yield each name that a file imports, with the top module that it comes from."""
    for node in (node for node in ast.walk(tree) if isinstance(node, ast.Import | ast.ImportFrom)):
        for alias in node.names:
            module = node.module or "" if isinstance(node, ast.ImportFrom) else alias.name
            yield alias.asname or alias.name.partition(".")[0], module.partition(".")[0]


def _names_read(tree: ast.Module, line: int) -> list[str] | None:
    """Return the names that the statement on a line reads, or None if there is none."""
    statements = (node for node in ast.walk(tree) if isinstance(node, ast.stmt))
    if not (around := [node for node in statements if node.lineno <= line <= (node.end_lineno or 0)]):
        return None
    names = (name for name in ast.walk(around[-1]) if isinstance(name, ast.Name))
    return [name.id for name in names if not isinstance(name.ctx, ast.Store)]


def names_in(text: str) -> set[str]:
    """Return the words of an error, each spelt as a package of that name would be."""
    return {canonicalize_name(word) for word in re.findall(r"[A-Za-z][\w-]*", text)}
