"""Change the pins of a requirements or constraints file, and keep all else: comments, order and layout."""

import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from textwrap import indent

from packaging.markers import default_environment
from packaging.requirements import Requirement
from packaging.specifiers import Specifier, SpecifierSet

from orchestrator.model.requirement import name_of
from orchestrator.model.versions import is_version, minor_of
from orchestrator.spec.freezes.markers import Markers
from orchestrator.spec.requirements import logical_lines, remote_requirement

Hashes = Callable[[str], Sequence[str]]
"""The SHA-256 of each file of the release that a package is moved to."""

_END = re.compile(r"\r\n|\r|\n")
_EXACT = re.compile(r"(?<![<>=!~])(?P<operator>={1,3})(?P<gap>[\s\\]*)[\w.!+-]+")
_HASH = re.compile(r"(?P<before>[\s\\]+--hash[= \t]+)\w+:\w+")


@dataclass(frozen=True)
class Statement:
    """One line of a requirements file, with those that continue it, exactly as it was written."""

    text: str

    @cached_property
    def line(self) -> str:
        """The entry on one line, without its comment and hashes."""
        return next((line for _, line in logical_lines(_END.sub("\n", self.text))), "")

    @cached_property
    def need(self) -> Requirement | None:
        try:
            return Requirement(remote_requirement(re.split(r"\s--[a-z]", self.line)[0].strip()))
        except ValueError:
            return None

    @property
    def has_hashes(self) -> bool:
        return bool(self.line and _HASH.search(self.text))

    def name_on(self, python: str) -> str | None:
        """Return the package's name, unless the entry is for another Python or platform."""
        return self.need.name if self.need and Markers(python).holds(str(self.need.marker or "")) else None


class RequirementsText:
    def __init__(self, data: bytes) -> None:
        encoding = json.detect_encoding(data).removesuffix("-sig")
        if encoding in ("utf-16", "utf-32"):
            encoding += "-le" if data.startswith(b"\xff") else "-be"
        text = data.decode(encoding, "surrogateescape")
        self._encoding, self._mark = encoding, "\ufeff" * text.startswith("\ufeff")
        self.entries = list(_entries(text.removeprefix(self._mark)))
        self.end: str = (_END.findall(text) or ["\n"])[-1]

    def pins(self, python: str) -> dict[str, Specifier]:
        """Return the `==` or `===` term of each package that is pinned for this Python and platform."""
        return {
            name: term
            for entry in self.entries
            if entry.need and (term := exact_term(entry.need)) and (name := entry.name_on(python))
        }

    def encoded(self, texts: Sequence[str], added: Sequence[str], hashes: Hashes) -> bytes:
        """Return the file with these entries, and then new lines, which have hashes if the file does."""
        text = "".join(texts)
        style = next((_HASH.search(entry.text) for entry in self.entries if entry.has_hashes), None)
        if added and text and not text.endswith(("\r", "\n")):
            text += self.end
        if added and re.search(r"\\\s?\s?\Z", text):
            text += self.end
        for line in added:
            digests = (
                _hashed(hashes(name_of(line) or ""), style["before"]) if style and "@" not in line else ""
            )
            text += line + digests + self.end
        return (self._mark + text).encode(self._encoding, "surrogateescape")


def exact_term(need: Requirement) -> Specifier | None:
    terms = [term for term in need.specifier if term.operator in ("==", "===") and is_version(term.version)]
    return terms[0] if len(terms) == 1 else None


def without_pin(line: str) -> str:
    """Return a requirement without the term that pins it. Any other line comes back as it is."""
    if not (name_of(line) and (term := exact_term(need := Requirement(line)))):
        return line
    need.specifier = SpecifierSet(",".join(str(other) for other in need.specifier if other != term))
    return str(need)


def with_pins(
    data: bytes, terms: Mapping[str, str], add: Sequence[str], python: str, hashes: Hashes
) -> bytes:
    """Return the file with new terms, such as `==1.2`, in place of these packages' pins, and new lines for `add`.

    A line whose marker is for another Python or platform stays, since it was not run.
    """

    def moved(entry: Statement) -> str:
        name = entry.name_on(python) or ""
        if not (
            name in terms and entry.need and exact_term(entry.need) and (old := _EXACT.search(entry.text))
        ):
            return entry.text
        version = terms[name].lstrip("<>=!")
        operator = terms[name].removesuffix(version)
        operator = "===" if (old["operator"], operator) == ("===", "==") else operator
        rest = entry.text[old.end() :]
        if first := _HASH.search(rest):
            digests = _hashed(hashes(name), first["before"])
            rest = rest[: first.start()] + digests + _HASH.sub("", rest[first.end() :])
        return entry.text[: old.start()] + operator + old["gap"] + version + rest

    file = RequirementsText(data)
    return file.encoded(list(map(moved, file.entries)), [name + terms[name] for name in add], hashes)


def _entries(text: str) -> Iterator[Statement]:
    entry = ""
    for line in re.findall(r"[^\r\n]*(?:\r\n|\r|\n)|[^\r\n]+", text):
        entry += line
        if not re.sub(r"(?:^|\s)#.*", "", line).rstrip().endswith("\\"):
            yield Statement(entry)
            entry = ""
    if entry:
        yield Statement(entry)


def _hashed(digests: Sequence[str], before: str) -> str:
    return "".join(f"{before}sha256:{digest}" for digest in sorted(digests))


def with_constraints(data: bytes, lines: Sequence[str], python: str, hashes: Hashes) -> bytes:
    """Append the lines, and comment out older lines about the same packages, which would conflict.

    A line for another Python or platform stays, and the new line about that package gets a marker for this one.
    """
    file, new = RequirementsText(data), {}
    for line in lines:
        name = Requirement(line).name
        others = [
            entry
            for entry in file.entries
            if entry.need and entry.need.name == name and not entry.name_on(python)
        ]
        new[name] = f"{line} ; {_only_here(others, python)}" if others else line
    texts = [
        indent(entry.text, "# ")
        if new.get(entry.name_on(python) or "", entry.line) != entry.line
        else entry.text
        for entry in file.entries
    ]
    present = {entry.line for entry in file.entries}
    return file.encoded(texts, [line for line in new.values() if line not in present], hashes)


def _only_here(others: Iterable[Statement], python: str) -> str:
    """Return a marker that gives this machine's value of all that the other entries' markers ask about."""
    here = {**default_environment(), "python_version": minor_of(python), "python_full_version": python}
    asked = {word for entry in others if entry.need for word in re.findall(r"\w+", str(entry.need.marker))}
    return " and ".join(f'{key} == "{here[key]}"' for key in sorted(asked & here.keys() or {"sys_platform"}))
