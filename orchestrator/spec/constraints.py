"""Add lines to a constraints file that may already hold the user's own."""

import re
from collections.abc import Iterable, Sequence
from textwrap import indent

from packaging.markers import default_environment
from packaging.requirements import Requirement

from orchestrator.model.versions import minor_of
from orchestrator.spec.pins import Entry, Hashes, RequirementsText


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


def _only_here(others: Iterable[Entry], python: str) -> str:
    """Return a marker that gives this machine's value of all that the other entries' markers ask about."""
    here = {**default_environment(), "python_version": minor_of(python), "python_full_version": python}
    asked = {word for entry in others if entry.need for word in re.findall(r"\w+", str(entry.need.marker))}
    return " and ".join(f'{key} == "{here[key]}"' for key in sorted(asked & here.keys() or {"sys_platform"}))
