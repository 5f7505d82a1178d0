"""This reads what the distributions of an environment say that they need."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from email.parser import HeaderParser

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from orchestrator.model.versions import minor_of


@dataclass(frozen=True)
class Needs:
    required: dict[str, list[Requirement]]
    """These apply on this Python, with the extras that other distributions ask for."""
    mentioned: dict[str, set[str]]
    """These are only names, and include those behind any marker or extra."""


def read_needs(metadata: Iterable[str], python: str) -> Needs:
    """Read the texts of METADATA files."""
    declared: dict[str, list[Requirement]] = {}
    for text in metadata:
        fields = HeaderParser().parsestr(text)
        parsed = declared[canonicalize_name(fields.get("Name", ""))] = []
        for line in fields.get_all("Requires-Dist", []):
            with suppress(InvalidRequirement):
                parsed.append(Requirement(line))

    def applies(need: Requirement, extras: Iterable[str] = ()) -> bool:
        setting = {"python_full_version": python, "python_version": minor_of(python)}
        with suppress(ValueError):
            return not need.marker or any(
                need.marker.evaluate({**setting, "extra": extra}) for extra in ("", *extras)
            )
        return False

    asked: dict[str, set[str]] = {}
    for needs in declared.values():
        for need in filter(applies, needs):
            asked.setdefault(canonicalize_name(need.name), set()).update(need.extras)
    return Needs(
        {
            name: [need for need in needs if applies(need, asked.get(name, ()))]
            for name, needs in declared.items()
        },
        {name: {canonicalize_name(need.name) for need in needs} for name, needs in declared.items()},
    )


def is_exact(need: Requirement) -> bool:
    return any(one.operator == "==" and "*" not in one.version for one in need.specifier)


def outwards(start: Iterable[str], mentioned: Mapping[str, set[str]]) -> list[str]:
    """Return these names, then what they depend on, and so on."""
    found = list(dict.fromkeys(start))
    for name in found:
        found += sorted(mentioned.get(name, set()).difference(found))
    return found
