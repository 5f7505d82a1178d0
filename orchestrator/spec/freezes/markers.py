"""Evaluate environment markers for one Python on this platform."""

import platform
import re
from collections.abc import Collection
from dataclasses import dataclass

from packaging.markers import Marker
from packaging.specifiers import SpecifierSet

from orchestrator.model.errors import BadInput

_ON_EXTRA = re.compile(r"""\bextra\s*(?P<test>==|!=)\s*["'](?P<name>[^"']*)["']""")
_IN_EXTRAS = re.compile(r"""["'](?P<name>[^"']*)["']\s*(?P<test>in|not in)\s+(?:extras|dependency_groups)""")
# A bare minor version stands for its newest patch, which is what gets installed.
_NEWEST_PATCH = 99


@dataclass
class Markers:
    python: str | None = None
    requires_python: str | None = None
    assumed: str | None = None
    """The Python that was assumed, if a marker needed one and none was given."""

    def holds(self, marker: str, extras: Collection[str] = ()) -> bool:
        def decide(clause: re.Match[str]) -> str:
            true = (clause["name"] in extras) == (clause["test"] in ("==", "in"))
            return "os_name != ''" if true else "os_name == ''"

        if not marker:
            return True
        # packaging compares with one extra at a time, but locks ask about several at once.
        plain = _IN_EXTRAS.sub(decide, _ON_EXTRA.sub(decide, marker))
        environment = {}
        if re.search(r"python_(?:full_)?version", plain):
            version = self._version()
            environment = {"python_full_version": version, "python_version": version.rpartition(".")[0]}
        try:
            return Marker(plain).evaluate(environment)
        except (ValueError, KeyError):
            raise BadInput(f"The marker {marker!r} cannot be evaluated. Correct or remove it.") from None

    def holds_for_some_extra(self, marker: str) -> bool:
        named = [clause["name"] for form in (_ON_EXTRA, _IN_EXTRAS) for clause in form.finditer(marker)]
        return any(self.holds(marker, extras) for extras in [named, [], *([name] for name in named)])

    def allows(self, requires_python: str) -> bool:
        return _admits(requires_python, self._version())

    def _version(self) -> str:
        if self.python:
            named = re.search(r"([23]\.[0-9]{1,2})(\.[0-9]{1,3})?", self.python)
            if not named:
                raise BadInput(f"{self.python!r} is not a Python version. Write it like 3.12.")
            return named[0] if named[2] else f"{named[1]}.{_NEWEST_PATCH}"
        own = int(platform.python_version_tuple()[1])
        by_distance = sorted(range(6, own + 10), key=lambda minor: abs(minor - own))
        wanted = self.requires_python or ""
        minor = next((minor for minor in by_distance if _admits(wanted, f"3.{minor}.{_NEWEST_PATCH}")), own)
        self.assumed = f"3.{minor}"
        return f"{self.assumed}.{_NEWEST_PATCH}"


def _admits(requires_python: str, version: str) -> bool:
    try:
        return any(version in SpecifierSet(choice) for choice in requires_python.split("||"))
    except ValueError:
        # Poetry also writes `*` and `^3.8`.
        return True
