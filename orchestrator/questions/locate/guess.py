"""A guess at the two releases between which the source starts to look as it does where it fails.

It only says which two to run first, and is never evidence. The source is parsed, and none of it is run.
"""

import ast
import re
import threading
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from enum import IntEnum
from functools import cache

from orchestrator.catalog import release_files
from orchestrator.catalog.axis import commit_in
from orchestrator.catalog.release_files import ReleaseFiles
from orchestrator.model.errors import Trouble
from orchestrator.model.signature import Frame, Signature
from orchestrator.questions.core.context import Context
from orchestrator.questions.core.investigation import Bisection
from orchestrator.questions.core.messages import Message
from orchestrator.questions.core.source import Function, functions, lines_of, parsed
from orchestrator.search.plan import Guess

MOST_FRAMES = 12

_NO_MODULE = re.compile(r"No module named '([\w.]+)'")
_NO_NAME = re.compile(r"cannot import name '(?P<name>\w+)' from [\w ]*'(?P<module>[\w.]+)'")
_NO_MODULE_ATTRIBUTE = re.compile(r"module '(?P<module>[\w.]+)' has no attribute '?(?P<name>\w+)")
_NO_ATTRIBUTE = re.compile(r"'(\w+)' (?:object )?has no attribute '(\w+)'")
_WRONG_ARGUMENTS = re.compile(
    r"([\w.]+)\(\) (?:got an unexpected keyword argument '(\w+)'|missing \d|takes )"
)


class Strength(IntEnum):
    """The stronger a clue, the likelier it is that the failure came with it."""

    BODY = 0
    """A function near the error is exactly as it is in the failing release."""
    CALL = 1
    """A function on the stack makes the call that failed."""
    MESSAGE = 2
    """A name is missing, or an error is raised, as the message says."""


@dataclass(frozen=True)
class Clue:
    """Something about the failing release's source that its error points to, and that others may lack."""

    strength: Strength
    subject: str
    """The name of the code that the clue is about."""
    look: Callable[["Source"], object]
    """Gives the same for two releases that are alike in the clue's respect, and None if the code is not there."""


class Source:
    """The parsed source of one release."""

    def __init__(self, files: ReleaseFiles) -> None:
        self.files = files
        self.text = cache(self._text)
        self.functions = cache(self._functions)

    def module(self, name: str) -> str | None:
        """Return the path of a module's source."""
        stem = name.replace(".", "/")
        return next(
            (path for path in (f"{stem}/__init__.py", f"{stem}.py") if path in self.files.paths), None
        )

    def named(self, path: str, name: str) -> list[Function]:
        """Return the functions of a qualified name. A property's getter and setter share one, as do overloads."""
        return [node for qualified, node in self.functions(path) if qualified == name]

    def defining(self, keyword: str, name: str) -> list[str]:
        """Return the files that define a class or a function, if they can all be searched quickly."""
        paths = sorted(path for path in self.files.paths if path.endswith(".py") and self.files.is_local)
        wanted = re.compile(rf"^{keyword} {name}\b".encode(), re.MULTILINE)
        return [
            path for path in paths if name.encode() in (data := self.files.read(path)) and wanted.search(data)
        ]

    def _text(self, path: str) -> str:
        return self.files.read(path).decode(errors="replace") if path in self.files.paths else ""

    def _functions(self, path: str) -> list[tuple[str, Function]]:
        return list(functions(self.text(path)))


def clues_in(error: Signature, package: str, failing: Source) -> list[Clue]:
    """Return what an error says about the source of the release that raised it."""
    frames = [frame for frame in error.frames if frame.distribution == package][-MOST_FRAMES:]
    on_stack = [
        clue for frame in dict.fromkeys(frames) for clue in _of_frame(frame, failing, frame in frames[-2:])
    ]
    return [*_of_message(error.text, failing), *on_stack]


def _of_message(text: str, failing: Source) -> Iterator[Clue]:
    if found := _NO_MODULE.search(text):
        yield _missing_module(found[1])
    elif found := _NO_NAME.search(text) or _NO_MODULE_ATTRIBUTE.search(text):
        if failing.module(found["module"]):
            yield _missing_module(f"{found['module']}.{found['name']}")
            yield _missing_name(found["module"], found["name"])
    elif found := _NO_ATTRIBUTE.search(text):
        for path in failing.defining("class", found[1])[:3]:
            yield _missing_attribute(path, found[1], found[2])
    elif found := _WRONG_ARGUMENTS.search(text):
        outermost, _, method = found[1].partition(".")
        for path in failing.defining("class" if method else "def", outermost)[:3]:
            yield _parameters(path, found[1], found[2])


def _missing_module(name: str) -> Clue:
    starts = tuple(name.replace(".", "/") + end for end in "./")
    return Clue(
        Strength.MESSAGE, name, lambda source: any(path.startswith(starts) for path in source.files.paths)
    )


def _missing_name(module: str, name: str) -> Clue:
    def look(source: Source) -> object:
        path = source.module(module)
        return path and name in _names(parsed(source.text(path)))

    return Clue(Strength.MESSAGE, f"{module}.{name}", look)


def _missing_attribute(path: str, owner: str, name: str) -> Clue:
    def look(source: Source) -> object:
        classes = [node for node in parsed(source.text(path)).body if isinstance(node, ast.ClassDef)]
        own = next((node for node in classes if node.name == owner), None)
        return own and name in _attributes(own)

    return Clue(Strength.MESSAGE, f"{owner}.{name}", look)


def _parameters(path: str, name: str, keyword: str | None) -> Clue:
    def look(source: Source) -> object:
        if not (found := source.named(path, name)):
            return None
        given = found[-1].args
        positional = [argument.arg for argument in (*given.posonlyargs, *given.args)]
        if keyword:
            return bool(given.kwarg) or keyword in (
                *positional,
                *(argument.arg for argument in given.kwonlyargs),
            )
        required = len(positional) - len(given.defaults), given.kw_defaults.count(None)
        return required, bool(given.vararg) or len(positional)

    return Clue(Strength.MESSAGE, name, look)


def _of_frame(frame: Frame, failing: Source, is_near: bool) -> Iterator[Clue]:
    path = frame.path
    around = [(name, node) for name, node in failing.functions(path) if frame.line in lines_of(node)]
    name, scope = (
        max(around, key=lambda named: named[1].lineno) if around else ("", parsed(failing.text(path)))
    )

    def scopes(source: Source) -> list[Function] | list[ast.Module]:
        if path not in source.files.paths:
            return []
        return source.named(path, name) if name else [parsed(source.text(path))]

    subject = f"{name} in {path}" if name else path
    statements = [node for node in _simple_statements(scope) if frame.line in lines_of(node)]
    if statements and isinstance(statements[0], ast.Raise) and (words := _first_words(statements[0])):
        yield Clue(Strength.MESSAGE, subject, lambda source: words in source.text(path))
    elif statements and (uses := _uses(statements[0], frame.line)):

        def look(source: Source) -> object:
            found = scopes(source)
            return any(uses & _names(node) for node in found) if found else None

        yield Clue(Strength.CALL, subject, look)
    if name and is_near:
        yield Clue(Strength.BODY, subject, lambda source: list(map(ast.dump, scopes(source))) or None)


def _simple_statements(tree: ast.AST) -> Iterator[ast.stmt]:
    for node in ast.walk(tree):
        if isinstance(node, ast.stmt) and not hasattr(node, "body") and not isinstance(node, ast.Match):
            yield node


def _first_words(node: ast.AST) -> str:
    """Return the start of a raised message. Its end is the part that is most often reworded."""
    texts = (
        part.value
        for part in ast.walk(node)
        if isinstance(part, ast.Constant) and isinstance(part.value, str)
    )
    found = re.search(r"\w+(?: \w+){1,3}", max(texts, key=len, default=""))
    return found[0] if found else ""


def _uses(statement: ast.AST, line: int) -> set[str]:
    """Return what a statement calls or imports. A wrapper that only passes its arguments on has nothing to tell."""
    if isinstance(statement, ast.Import | ast.ImportFrom):
        module = getattr(statement, "module", None)
        return {module} if module and len(statement.names) > 1 else {alias.name for alias in statement.names}
    calls = [node for node in ast.walk(statement) if isinstance(node, ast.Call) and line in lines_of(node)]
    own = [call for call in calls if not any(isinstance(argument, ast.Starred) for argument in call.args)]
    # In `work(x).to(y)`, the second call is only tidying up.
    first = [call for call in own if not any(isinstance(node, ast.Call) for node in ast.walk(call.func))]
    return {ast.unparse(call.func).rpartition(".")[2] for call in first} & _names(statement)


def _names(tree: ast.AST) -> set[str]:
    """Return every name in some code. Strings count, as packages that import lazily list their names in them."""
    names: set[str] = set()
    for node in ast.walk(tree):
        for field in ("id", "attr", "name", "asname", "module", "value"):
            if isinstance(value := getattr(node, field, None), str):
                names.add(value)
    return names


def _attributes(owner: ast.ClassDef) -> set[str]:
    """Return the names that a class defines, or assigns to its instances."""
    defined = {node.name for node in owner.body if isinstance(node, Function | ast.ClassDef)}
    assigned = [node for node in owner.body if isinstance(node, ast.Assign | ast.AnnAssign)]
    stored = (
        node
        for node in ast.walk(owner)
        if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store)
    )
    return defined.union(*map(_names, assigned), (node.attr for node in stored))


def guess_for(context: Context, bisection: Bisection) -> Guess | None:
    """Return the guess of a bisection whose candidates have a source to read."""
    has_source = bisection.axis.releases or bisection.clone
    return context.guess or (_Guesser(context, bisection).guess if has_source else None)


class _Guesser:
    def __init__(self, context: Context, bisection: Bisection) -> None:
        self._context, self._bisection, self._axis = context, bisection, bisection.axis
        self._sources: dict[int, Source] = {}
        self._opening: defaultdict[int, threading.Lock] = defaultdict(threading.Lock)

    def guess(self, indices: range, error: Signature, starts_with_a_pass: bool) -> tuple[int, int] | None:
        """Return the candidates that may be the last to pass and the first to fail. `indices` end at a failure."""
        readable = [index for index in indices if self._is_readable(index)]
        if len(readable) < 3 or readable[-1] != indices[-1] or error.kind != "exception":
            return None
        try:
            found = self._best(readable, error, starts_with_a_pass)
        except Trouble:
            return None
        if not found:
            return None
        place, clue = found
        good, bad = readable[place - 1], readable[place]
        value = commit_in(self._axis.values[max(good, bad)])
        shown = value if self._axis.releases else value[:10]
        self._context.tell(Message.GUESSED(subject=clue.subject, value=shown))
        return good, bad

    def _best(
        self, line: Sequence[int], error: Signature, starts_with_a_pass: bool
    ) -> tuple[int, Clue] | None:
        clues = clues_in(error, self._axis.name, self._source(line[-1]))
        for strength in sorted(Strength, reverse=True):
            equals = [clue for clue in clues if clue.strength is strength]
            starts = self._context.lab.each(lambda clue: self._start(clue, line, starts_with_a_pass), equals)
            found = [(start, clue) for start, clue in zip(starts, equals, strict=True) if start]
            if found:
                # Code that changed says more than code that is new, which may only have moved.
                # A failure needs every call on its stack, so the last of them to come is the likeliest.
                (_, place), clue = max(found, key=lambda started: started[0])
                return place, clue
        return None

    def _start(self, clue: Clue, line: Sequence[int], starts_with_a_pass: bool) -> tuple[bool, int] | None:
        """Return whether the clue's code was there before, and the first place at which it is as in the last."""

        def look(place: int) -> object:
            return clue.look(self._source(line[place]))

        last = len(line) - 1
        failing = look(last)
        rungs = [] if starts_with_a_pass else [last - 2**power for power in range(last.bit_length())]
        other = next((place for place in (*rungs, 0) if look(place) != failing), None)
        if failing is None or other is None:
            return None
        start = bisect_left(range(last), True, other + 1, key=lambda place: look(place) == failing)
        if clue.strength is Strength.BODY and look(start - 1) != look(other):
            return None  # It changed several times, and nothing says which of them mattered.
        return look(start - 1) is not None, start

    def _is_readable(self, index: int) -> bool:
        release = self._axis.releases.get(self._axis.values[index])
        return any(file.is_wheel for file in release.files) if release else bool(self._bisection.clone)

    def _source(self, index: int) -> Source:
        with self._opening[index]:
            if index not in self._sources:
                self._sources[index] = Source(self._files(self._axis.values[index]))
            return self._sources[index]

    def _files(self, value: str) -> ReleaseFiles:
        if clone := self._bisection.clone:
            folder = re.search(r"#subdirectory=(.*)", value)
            return release_files.in_commit(clone, commit_in(value), folder[1] if folder else "")
        base = self._bisection.base
        python = base.values.get("python") or base.case.python or ""
        return self._context.lab.files_of(self._axis.name, self._axis.releases[value], python)
