"""Find the files that code or a command names as its input.

What it also writes is left out: a copy from the user's own run would feed one version's result to all the others.
"""

import ast
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from orchestrator.spec.notebook import python_source
from orchestrator.system.syntax import syntax_tree

_WRITES = re.compile(
    r"write|save|dump|export|^to_|mkdir|makedirs|touch|unlink|remove|rmtree|retrieve|FileHandler", re.I
)
_ONLY_LOOKS = re.compile(r"exists|is_?file|is_?dir|print|startswith|endswith|insert|append")
_FOR_OUTPUT = re.compile(
    r"(?:^|[_-])(?:o|out|output|outfile|outdir|save|log|logs|cache|dest|report)(?:$|[_=-])|xml", re.I
)
_SAME_PATH = ("abspath", "realpath", "normpath", "resolve", "absolute", "str", "fspath", "as_posix")
_JOINS = ("join", "joinpath", "Path", "PurePath", "glob")


@dataclass
class Names:
    """Relative paths, in which `*` stands for what is only known when the code runs."""

    read: set[str] = field(default_factory=set)
    written: set[str] = field(default_factory=set)

    def __ior__(self, other: "Names") -> "Names":
        self.read |= other.read
        self.written |= other.written
        return self

    def inputs(self, *folders: Path) -> list[Path]:
        """Return what exists of that which is only read, starting from any of these folders."""
        written = {path for folder in folders for name in self.written for path in _matches(folder, name)}
        found = {path for folder in folders for name in self.read for path in _matches(folder, name)}
        return sorted(path for path in found if not any(out.is_relative_to(path) for out in written))


def in_command(words: Sequence[str]) -> Names:
    names, before = Names(), ""
    if len(words) > 2 and re.fullmatch(r"(ba)?sh -\w*c", " ".join(words[:2])):
        words = re.findall(r">|[^\s'\";&|<>]+", words[2])
    for word in words:
        option, _, value = word.rpartition("=")
        option = option or (before if before.startswith("-") else "")
        is_output = before in (">", "tee") or _FOR_OUTPUT.search(option)
        (names.written if is_output else names.read).add(value.partition("::")[0])
        before = "" if "=" in word else word
    return names


def in_code(file: Path) -> Names:
    """Return the paths that a Python file spells out, or puts together from texts, constants and `__file__`."""
    with suppress(OSError, RecursionError):
        if tree := syntax_tree(python_source(file)):
            return _Reader(file.name).names_in(tree)
    return Names()


def _matches(folder: Path, name: str) -> Iterator[Path]:
    if not name or len(name) > 255 or name.startswith(("/", "~")) or re.search(r"[\0\n]|\*\*[^/]", name):
        return
    with suppress(OSError, ValueError):
        if "*" not in name:
            yield from filter(Path.exists, [Path(os.path.normpath(folder / name))])
        elif re.match(r"(\.\.?/)*(\w[\w.-]*/|[\w-]{2,}.*\.\w+$|\*\.\w+$)", name):
            # A module that the code does not import could hide an installed one.
            paths = folder.glob(name.replace("**", "*"))
            yield from (Path(os.path.normpath(path)) for path in paths if path.suffix != ".py")


class _Reader:
    def __init__(self, file: str) -> None:
        self._constants = {"__file__": file}
        self._unused: dict[str, str] = {}
        self._names = Names()

    def names_in(self, tree: ast.AST) -> Names:
        self._visit(tree, self._names.read)
        self._names.read.update(self._unused.values())  # Another module may use them.
        return self._names

    def _visit(self, node: ast.AST, into: set[str]) -> None:
        written = self._names.written
        match node:
            # A docstring, a key or a word to compare with is no path, though a folder may have that name.
            case ast.Expr(ast.Constant()):
                pass
            case ast.Subscript(inner, ast.Constant()) | ast.Compare(inner, _, [ast.Constant()]) if (
                not self._path(node)
            ):
                self._visit(inner, into)
            case ast.Dict(_, values):
                for value in values:
                    self._visit(value, into)
            case ast.Assign([ast.Name(name)], value) | ast.AnnAssign(
                ast.Name(name), _, ast.expr() as value
            ) if (path := self._path(value)) is not None:
                self._constants[name] = self._unused[name] = path
                written.update([path] if _FOR_OUTPUT.search(name) else [])
            case ast.expr() if (path := self._path(node)) is not None:
                into.add(path)
            case ast.keyword(str(name), value) if _FOR_OUTPUT.search(name):
                self._visit(value, written)
            case ast.Call():
                texts = [str(part.value) for part in ast.walk(node) if isinstance(part, ast.Constant)]
                name = _called(node)
                opens_to_write = name in ("open", "File") and any(
                    re.fullmatch(r"[wxa][bt+]*", t) for t in texts
                )
                is_option = name == "add_argument" and any(
                    _FOR_OUTPUT.search(t) for t in texts if t[:1] == "-"
                )
                if _WRITES.search(name) or opens_to_write or is_option:
                    into = written
                else:
                    into = set() if _ONLY_LOOKS.fullmatch(name) else self._names.read
                for child in ast.iter_child_nodes(node):
                    self._visit(child, into)
            case _:
                for child in ast.iter_child_nodes(node):
                    self._visit(child, into)

    def _path(self, node: ast.expr) -> str | None:
        match node:
            case ast.Constant(str(text)):
                return text
            case ast.Name(name):
                self._unused.pop(name, None)
                return self._constants.get(name)
            case ast.FormattedValue(inner):
                return self._path(inner)
            case ast.JoinedStr(parts):
                text = "".join(self._path(part) or "*" for part in parts)
                text = text.removeprefix("*/")
                return "" if text.startswith("*") else text
            case ast.BinOp(left, ast.Div(), right):
                return self._joined([left, right])
            case ast.BinOp(left, ast.Add(), right) if (start := self._path(left)) is not None:
                return start + (self._path(right) or "*")
            case ast.Attribute(inner, "parent"):
                return self._above(inner, 1)
            case ast.Subscript(ast.Attribute(inner, "parents"), ast.Constant(int(steps))) if steps < 9:
                return self._above(inner, steps + 1)
            case ast.Call(function, arguments):
                owner = [function.value] if isinstance(function, ast.Attribute) else []
                parts = [*(part for part in owner if self._path(part)), *arguments]
                if _called(node) in (*_JOINS, *_SAME_PATH):
                    return self._joined(parts)
                if _called(node) == "dirname" and parts:
                    return self._above(parts[0], 1)
        return None

    def _joined(self, parts: Sequence[ast.expr]) -> str | None:
        """Join the parts of a path. A start that is unknown is taken for the code's own folder."""
        texts = [self._path(part) for part in parts]
        if not any(texts):
            return None
        return os.path.normpath(Path(texts[0] or ".", *(text or "*" for text in texts[1:])))

    def _above(self, node: ast.expr, steps: int) -> str | None:
        path = self._path(node)
        return os.path.normpath(path + "/.." * steps) if path else None


def _called(call: ast.Call) -> str:
    return getattr(call.func, "attr", None) or getattr(call.func, "id", "")
