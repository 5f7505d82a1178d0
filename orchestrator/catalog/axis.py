"""An axis: the values that one thing can take, in order."""

from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta

from packaging.version import Version

from orchestrator.catalog.release import Release
from orchestrator.model.cell import Cell
from orchestrator.model.errors import BadInput, nearest
from orchestrator.model.versions import as_version, same_version
from orchestrator.spec.dates import read_date

ERA = timedelta(hours=24)
"""A release's era ends this long after its first upload, because companion packages often follow in hours."""


@dataclass(frozen=True)
class Axis:
    name: str
    values: tuple[str, ...]
    """Oldest first."""
    releases: dict[str, Release] = field(default_factory=dict)
    eras: dict[str, datetime] = field(default_factory=dict)
    aliases: dict[str, str] = field(default_factory=dict)
    """Other spellings, such as an image's full name, each with its value."""

    @property
    def yanked(self) -> tuple[str, ...]:
        return tuple(value for value, release in self.releases.items() if release.yanked)

    @property
    def latest(self) -> str:
        def ordinary(value: str) -> bool:
            release = self.releases.get(value)
            return not release or not (release.yanked or release.version.is_prerelease)

        return next(filter(ordinary, reversed(self.values)), self.values[-1])

    def index(self, text: str) -> int:
        """Find the position of a value as the user wrote it: `4.50` for 4.50.0, `latest`, or a nightly's date."""
        text = self.aliases.get(text.strip(), text.strip())
        if text.lower() in ("latest", "nightly"):
            return self.values.index(self.latest)
        for position, value in enumerate(self.values):
            if same_version(value, text.removeprefix("==")):
                return position
        if day := day_in(text):
            earlier = [value for value in self.values if value in self.eras and self.eras[value] - ERA <= day]
            if earlier:
                return self.values.index(earlier[-1])
        raise BadInput(
            f"{self.name} has no {'version' if self.releases else 'value'} {text}.{self._near(text)}"
        )

    def cell(self, base: Cell, index: int, *, era: bool = False) -> Cell:
        value = self.values[index]
        cell = base.at(self.name, value)
        return replace(cell, as_of=self.eras.get(value, base.as_of)) if era else cell

    def _near(self, text: str) -> str:
        wanted = as_version(text)
        if wanted and self.releases:
            before = [value for value in self.values if Version(value) < wanted]
            around = self.values[max(len(before) - 1, 0) : len(before) + 1]
            return f" The nearest {'are' if len(around) > 1 else 'is'} {' and '.join(around)}."
        return nearest(text, self.values) or f" Its values run from {self.values[0]} to {self.values[-1]}."


def day_in(text: str) -> datetime | None:
    """Return the date that a text gives, unless it can be read as a version."""
    return None if as_version(text) else read_date(text)


def commit_in(value: str) -> str:
    """Return the commit that a value of an axis stands for, or the value itself if it is not a commit."""
    return value.partition("#")[0].rpartition("@")[2] if value.startswith("git+") else value
