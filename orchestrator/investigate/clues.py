"""A clue is something about a failing release's source that its error points to, and that other releases may lack.

The source is only ever parsed. None of it is run.
"""

import ast
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from enum import IntEnum
from functools import cache

from orchestrator.catalog.release_files import ReleaseFiles
from orchestrator.investigate.what_changed import Function, functions, lines_of, parsed
from orchestrator.model.signature import Frame, Signature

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
    strength: Strength
    subject: str
    """This names the code that the clue is about."""
    look: Callable[["Source"], object]
    """This is the same for two releases that are alike in the clue's respect. It is None if the code is not there."""


class Source:
    """This is the parsed source of one release."""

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
        Strength.MESSAGE, name, lambda source: any(one.startswith(starts) for one in source.files.paths)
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
        positional = [one.arg for one in (*given.posonlyargs, *given.args)]
        if keyword:
            return bool(given.kwarg) or keyword in (*positional, *(one.arg for one in given.kwonlyargs))
        required = len(positional) - len(given.defaults), given.kw_defaults.count(None)
        return required, bool(given.vararg) or len(positional)

    return Clue(Strength.MESSAGE, name, look)


def _of_frame(frame: Frame, failing: Source, is_near: bool) -> Iterator[Clue]:
    path = frame.path
    around = [(name, node) for name, node in failing.functions(path) if frame.line in lines_of(node)]
    name, scope = max(around, key=lambda one: one[1].lineno) if around else ("", parsed(failing.text(path)))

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
        one.value for one in ast.walk(node) if isinstance(one, ast.Constant) and isinstance(one.value, str)
    )
    found = re.search(r"\w+(?: \w+){1,3}", max(texts, key=len, default=""))
    return found[0] if found else ""


def _uses(statement: ast.AST, line: int) -> set[str]:
    """Return what a statement calls or imports. A wrapper that only passes its arguments on has nothing to tell."""
    if isinstance(statement, ast.Import | ast.ImportFrom):
        module = getattr(statement, "module", None)
        return {module} if module and len(statement.names) > 1 else {one.name for one in statement.names}
    calls = [node for node in ast.walk(statement) if isinstance(node, ast.Call) and line in lines_of(node)]
    own = [call for call in calls if not any(isinstance(one, ast.Starred) for one in call.args)]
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
        one for one in ast.walk(owner) if isinstance(one, ast.Attribute) and isinstance(one.ctx, ast.Store)
    )
    return defined.union(*map(_names, assigned), (one.attr for one in stored))
