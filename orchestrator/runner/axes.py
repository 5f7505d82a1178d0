"""List the values of each kind of axis in order. To add a kind of axis, add a function here."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from pathlib import Path

from packaging.version import Version

from orchestrator.catalog import torch_index
from orchestrator.catalog.cut_off import kept_out_message
from orchestrator.catalog.release import Release, nightly_date
from orchestrator.model.cell import TOOL, Cell
from orchestrator.model.errors import BadInput, nearest
from orchestrator.model.versions import as_version, same_version
from orchestrator.runner import image_axes
from orchestrator.runner.runner import Runner
from orchestrator.spec import values
from orchestrator.spec.dates import read_date

ERA = timedelta(hours=24)
"""A release's era ends this long after its first upload, because companion packages often follow in hours."""


@dataclass(frozen=True)
class Axis:
    name: str
    values: tuple[str, ...]
    """The oldest value comes first."""
    releases: dict[str, Release] = field(default_factory=dict)
    eras: dict[str, datetime] = field(default_factory=dict)
    aliases: dict[str, str] = field(default_factory=dict)
    """This maps other spellings, such as an image's full name, to values."""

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
        if day := _day(text):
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


def axis_for(runner: Runner, base: Cell, name: str, ends: Sequence[str], *, pre: bool = False) -> Axis:
    """Return the axis that holds every candidate of a bisection with these ends."""
    if name in base.case.params:
        return Axis(name, base.case.params[name])
    match name:
        case "python":
            return python_axis(runner, ends)
        case "cuda":
            builds = {*torch_index.CUDA_BUILDS, *(end for end in ends if torch_index.cuda_version(end))}
            return Axis(name, tuple(sorted(builds, key=lambda build: torch_index.cuda_version(build) or ())))
        case "image":
            tags, aliases = image_axes.between(ends)
            return Axis(name, tags, aliases=aliases)
        case "env":
            raise BadInput("Sets of variables have no order. Compare them with `firstbad run`.")
    if name.startswith(TOOL):
        return replace(package_axis(runner, name.removeprefix(TOOL), pre=pre, keep=ends), name=name, eras={})
    if name in torch_index.CORE and any(map(_is_nightly, ends)):
        return nightly_axis(runner, base, name, [base.cuda])
    return package_axis(runner, name, [base.cuda], pre=pre, keep=ends)


def cleaned_end(name: str, text: str) -> str:
    return values.axis_value(name, text, Path()) if name in ("python", "cuda", "image") else text.strip()


def package_axis(
    runner: Runner, name: str, builds: Sequence[str] = (), *, pre: bool = False, keep: Iterable[str] = ()
) -> Axis:
    """List a package's releases. Pre-releases are left out unless `pre` is set or they are in `keep`."""
    catalog, keep = runner.catalog, [text.removeprefix("==") for text in keep]
    for text in keep:
        catalog.name(name, text)
    found = {release.version: release for release in catalog.releases(name)}
    eras = {str(version): release.uploaded + ERA for version, release in found.items() if release.uploaded}
    chosen = [build for build in builds if build != "default"] if name in torch_index.CORE else []
    for build in chosen:
        late = {release.version for release in catalog.kept_out(name) if release.uploaded} - found.keys()
        for release in torch_index.releases(runner.catalog, name, build):
            version = Version(release.version.public)
            # Their own files, which tell what a probe would download; but not their dates, which mean nothing.
            found |= {} if version in late else {version: Release(version, release.files)}
    if not found and catalog.listed(name) and (moment := catalog.cut_off(name)):
        raise BadInput(kept_out_message(name, moment))
    if not found:
        raise BadInput(f"The index has no package called {name}.{nearest(name, _COMMON)}")
    named = {as_version(text) for text in keep}
    finals = any(not version.is_prerelease for version in found)
    kept = [
        version
        for version in sorted(found)
        if pre or not (finals and version.is_prerelease) or version in named
    ]
    return Axis(name, tuple(map(str, kept)), {str(version): found[version] for version in kept}, eras)


def nightly_axis(runner: Runner, base: Cell, name: str, builds: Sequence[str]) -> Axis:
    """List the nightlies that all these builds have. A build that has no nightlies is ignored."""
    concrete = [runner.default_build(base) if build == "default" else build for build in builds]
    pages = [
        {Version(one.version.public): one for one in page if nightly_date(one.version)}
        for build in concrete
        if (page := torch_index.releases(runner.catalog, name, build, nightly=True))
    ]
    shared = [version for version in pages[0] if all(version in page for page in pages)] if pages else []
    if not (versions := sorted(shared or (pages[0] if pages else ()))):
        raise BadInput(
            f"The PyTorch index has no nightly {name} for {' or '.join(concrete)}. Choose another `cuda`."
        )
    releases = {str(version): Release(version, pages[0][version].files) for version in versions}
    eras = {value: release.uploaded + ERA for value, release in releases.items() if release.uploaded}
    return Axis(name, tuple(releases), releases, eras)


def python_axis(runner: Runner, ends: Sequence[str] = ()) -> Axis:
    """List Python versions. Those that are not installed stay in, so that a search can report them as untested."""
    installed = [one for machine in runner.fleet.machines() for one in runner.fleet.interpreters(machine)]
    versions = [Version(one.minor) for one in installed]
    named = [version for end in ends if (version := as_version(end))]
    if len(named) == 2 and named[0].minor == named[1].minor:
        patches = range(min(one.micro for one in named), max(one.micro for one in named) + 1)
        return Axis("python", tuple(f"3.{named[0].minor}.{patch}" for patch in patches))
    minors = [version.minor for version in (*versions, *named)]
    exact = {version.minor: str(version) for version in named}
    return Axis(
        "python", tuple(exact.get(minor, f"3.{minor}") for minor in range(min(minors), max(minors) + 1))
    )


_COMMON = (
    *("torch", "torchvision", "torchaudio", "transformers", "deepspeed", "accelerate"),
    *("datasets", "diffusers", "huggingface-hub", "tokenizers", "peft", "numpy"),
    *("pandas", "scipy", "scikit-learn", "pydantic", "click"),
)


def _day(text: str) -> datetime | None:
    return None if as_version(text) else read_date(text)


def _is_nightly(text: str) -> bool:
    version = as_version(text)
    return text.lower() == "nightly" or bool(nightly_date(version) if version else _day(text))
