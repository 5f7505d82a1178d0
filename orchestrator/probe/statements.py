"""Find the statement that each frame of a failure was in, so that it is known again after its line has moved."""

import ast
import copy
import glob
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path

from orchestrator.envs.environment import Environment
from orchestrator.model.lock import Lock
from orchestrator.model.plain import digest
from orchestrator.model.probe import Result
from orchestrator.model.signature import Frame, Signature, Statement
from orchestrator.probe.records import Records
from orchestrator.system.syntax import syntax_tree

_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
_LOOPS = (ast.For, ast.AsyncFor, ast.While)
_BLOCKS = ("body", "handlers", "cases", "orelse", "finalbody")
_POOL = re.compile(r"/multiprocessing/pool\.py|/concurrent/futures/")


def with_statements(
    result: Result, folders: Sequence[Path], lock: Lock, environment: Environment, records: Records
) -> Result:
    """Add their statements to the frames in the user's code, and to a library's if the error has no message.

    The path of a frame in the case's files is relative to one of the `folders`.
    """
    projects = {dist.name for dist in lock.distributions if dist.kind == "project"}
    # The dumps of several processes run into one another, and which of them comes last is a race.
    has_one_dump = result.log.count("Fatal Python error: ") == 1
    has_stacks = any(worker.stack or worker.rank is not None for worker in records.workers)
    is_placed = {"tests": False, "signal": has_one_dump, "timeout": has_one_dump or has_stacks}

    def chosen(error: Signature) -> list[Frame]:
        if not is_placed.get(error.kind, True):
            return []
        own = [frame for frame in error.frames if frame.distribution in (None, *projects)]
        # Like a library, a pool runs a loop of its own.
        own = [frame for frame in own if not (frame.path.startswith("/") and _POOL.search(frame.path))]
        says_nothing = error.kind in ("exception", "exit") and ": " not in error.text
        return [*own, *error.frames[-1:]] if says_nothing else own

    errors = [*result.checks.failed.values(), *filter(None, [result.signature])]
    frames = {frame for error in errors for frame in chosen(error) if frame.path.endswith(".py")}
    sources: dict[str, str | bytes] = {}
    for path in {frame.path for frame in frames if not frame.distribution}:
        for folder in () if path.startswith("/") else reversed(folders):
            with suppress(OSError):
                sources[path] = (folder / path).read_bytes()
    sources |= environment.read(sorted({glob.escape(frame.path) for frame in frames if frame.distribution}))
    finder = _Finder(sources)

    def placed(error: Signature) -> Signature:
        wanted, found, goes_round = chosen(error), [], False
        for frame in error.frames:
            if frame in wanted and not goes_round:
                statement, goes_round = finder.statement(frame, whole_loops=error.kind == "timeout")
                found.append(replace(frame, statement=statement))
            else:
                # The time limit strikes anywhere in a loop, and a library that calls back may be running one.
                goes_round |= error.kind == "timeout" and any(earlier.statement for earlier in found)
                found.append(frame)
        return replace(error, frames=tuple(found))

    failed = {name: placed(error) for name, error in result.checks.failed.items()}
    signature = result.signature and placed(result.signature)
    return replace(result, signature=signature, checks=replace(result.checks, failed=failed))


class _Finder:
    def __init__(self, sources: Mapping[str, str | bytes]) -> None:
        self._trees = {path: syntax_tree(source) for path, source in sources.items()}
        self._mark, self._outline = cache(_mark), cache(lambda scope: list(_statements(scope)))

    def statement(self, frame: Frame, *, whole_loops: bool) -> tuple[Statement | None, bool]:
        """Return a frame's statement, and whether that is a loop which stands for all that is in it."""
        scope: ast.AST | None = self._trees.get(frame.path)
        while scope:
            outline = self._outline(scope)
            around = [node for node in outline if node.lineno <= frame.line <= (node.end_lineno or 0)]
            if not around:
                break
            node = around[-1]
            if isinstance(node, _SCOPES) and getattr(scope, "name", "<module>") != frame.function:
                scope = node
                continue
            loops = [node for node in around if whole_loops and isinstance(node, _LOOPS)]
            node = loops[0] if loops else node
            marks = " ".join(map(self._mark, outline))
            lines = (node.end_lineno or 0) - node.lineno + 1
            # Which line of an assert is reported depends on the release of pytest that has rewritten it.
            is_whole = whole_loops or hasattr(node, "body") or isinstance(node, ast.Assert)
            row = 0 if is_whole else frame.line - node.lineno
            return Statement(marks, outline.index(node), row, lines), bool(loops)
        return None, False


def _statements(holder: ast.AST) -> Iterator[ast.stmt]:
    """Yield the statements of a module or a function in order, without those of the functions in it."""
    for node in (node for block in _BLOCKS for node in getattr(holder, block, ())):
        if isinstance(node, ast.stmt):
            yield node
        if not isinstance(node, _SCOPES):
            yield from _statements(node)


def _mark(node: ast.stmt) -> str:
    """Hash a statement without its layout, its comments and the statements in it."""
    head = copy.copy(node)
    vars(head).update({block: [] for block in _BLOCKS if hasattr(node, block)})
    with suppress(RecursionError):
        return digest(ast.dump(head))[:6]
    return type(node).__name__
