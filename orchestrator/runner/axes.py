"""List the values of each kind of axis in order. To add a kind of axis, add a function here."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import timedelta
from pathlib import Path

from packaging.requirements import Requirement
from packaging.version import Version

from orchestrator.catalog import references, torch_index
from orchestrator.catalog.axis import ERA, Axis, day_in
from orchestrator.catalog.cut_off import kept_out_message
from orchestrator.catalog.references import Reference
from orchestrator.catalog.registry import Denied, Repository
from orchestrator.catalog.release import Release, nightly_date, with_releases
from orchestrator.model.addresses import redacted
from orchestrator.model.cell import ABSENT, TOOL, Cell
from orchestrator.model.errors import BadInput, Trouble, Unmet, nearest
from orchestrator.model.machine import is_image_file
from orchestrator.model.requirement import name_of
from orchestrator.model.versions import as_version
from orchestrator.runner.recipes import requirement_lines, sources_in
from orchestrator.runner.runner import Runner
from orchestrator.spec.well_known import WELL_KNOWN
from orchestrator.system import engine

_COMMON = (
    *("torch", "torchvision", "torchaudio", "transformers", "deepspeed", "accelerate"),
    *("datasets", "diffusers", "huggingface-hub", "tokenizers", "peft", "numpy"),
    *("pandas", "scipy", "scikit-learn", "pydantic", "click"),
)

_MOST_BEHIND = timedelta(days=3)
"""A build whose newest nightly is further behind another's than this counts as dropped."""
_COMPARE = "Compare them with `firstbad run`, or find the package with `firstbad blame`."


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
            tags, aliases = images_between(ends, runner.note)
            return Axis(name, tags, aliases=aliases)
        case "env":
            raise BadInput("Sets of variables have no order. Compare them with `firstbad run`.")
    if name.startswith(TOOL):
        return replace(package_axis(runner, name.removeprefix(TOOL), pre=pre, keep=ends), name=name, eras={})
    if name in torch_index.CORE and any(map(_is_nightly, ends)):
        listed = nightly_axis(runner, base, name, [base.cuda], current=False)
        gone = runner.delisted.nightlies(
            name, runner.default_build(base) if base.cuda == "default" else base.cuda
        )
        return _of_nightlies(name, with_releases(list(listed.releases.values()), gone))
    refuse_namesake(runner, base, name)
    return package_axis(runner, name, [base.cuda], pre=pre, keep=ends)


def refuse_namesake(runner: Runner, cell: Cell, name: str) -> None:
    """Refuse to try the index's releases of a package that a cell takes from a repository or an address."""
    if name in WELL_KNOWN or cell.frozen is not None:
        return
    lines = requirement_lines(cell)
    sources = sources_in(cell, lines, runner.recipes.uv_settings(cell))
    places = [
        source.address
        for source in sources
        if source.name == name and source.kind in ("git", "url") and source.holds()
    ]
    places += filter(None, (Requirement(line).url for line in lines if name_of(line) == name))
    if places:
        raise BadInput(
            f"{name} comes from {redacted(places[0])}, and the index's package of that name may be a stranger's. "
            f"If it is the right one, add `--with {name}==VERSION`. `bisect --repo` searches commits."
        )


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


def nightly_axis(
    runner: Runner, base: Cell, name: str, builds: Sequence[str], *, current: bool = True
) -> Axis:
    """List the nightlies that all these builds have.

    A build that has none is ignored. So is one that PyTorch has dropped, if the nightlies are to be `current`.
    """
    concrete = [runner.default_build(base) if build == "default" else build for build in builds]
    # There is always a CPU build, so it shows how far the others should have come.
    listed = {
        build: {Version(release.version.public): release for release in page if nightly_date(release.version)}
        for build in dict.fromkeys([*concrete, "cpu"])
        for page in [torch_index.releases(runner.catalog, name, build, nightly=True)]
    }
    last = {build: day for build, page in listed.items() if page and (day := nightly_date(max(page)))}
    if not (wanted := [build for build in concrete if build in last]):
        raise BadInput(
            f"The PyTorch index has no nightly {name} for {' or '.join(concrete)}. Choose another `cuda`."
        )
    newest = max(last, key=lambda build: last[build])
    dropped = [build for build in wanted if last[newest] - last[build] > _MOST_BEHIND]
    for build in dropped:
        runner.note(f"PyTorch has made no nightly {name} for {build} since {last[build]:%Y-%m-%d}.")
    kept = [build for build in wanted if not (current and build in dropped)] or [newest]
    page = listed[max(kept, key=lambda build: last[build])]
    shared = [version for version in page if all(version in listed[build] for build in kept)]
    return _of_nightlies(name, [Release(version, page[version].files) for version in sorted(shared or page)])


def _of_nightlies(name: str, nightlies: Iterable[Release]) -> Axis:
    releases = {str(release.version): release for release in nightlies}
    eras = {value: release.uploaded + ERA for value, release in releases.items() if release.uploaded}
    return Axis(name, tuple(releases), releases, eras)


def python_axis(runner: Runner, ends: Sequence[str] = ()) -> Axis:
    """List Python versions. Those that are not installed stay in, so that a search can report them as untested."""
    installed = [
        interpreter
        for machine in runner.fleet.machines()
        for interpreter in runner.fleet.interpreters(machine)
    ]
    versions = [Version(interpreter.minor) for interpreter in installed]
    named = [version for end in ends if (version := as_version(end))]
    if len(named) == 2 and named[0].minor == named[1].minor:
        patches = range(min(version.micro for version in named), max(version.micro for version in named) + 1)
        return Axis("python", tuple(f"3.{named[0].minor}.{patch}" for patch in patches))
    minors = [version.minor for version in (*versions, *named)]
    exact = {version.minor: str(version) for version in named}
    return Axis(
        "python", tuple(exact.get(minor, f"3.{minor}") for minor in range(min(minors), max(minors) + 1))
    )


def _is_nightly(text: str) -> bool:
    version = as_version(text)
    return text.lower() == "nightly" or bool(nightly_date(version) if version else day_in(text))


def images_between(
    ends: Sequence[str], note: Callable[[str], None] = lambda _: None
) -> tuple[tuple[str, ...], dict[str, str]]:
    """Return the images whose tags look like these ends, oldest first, and the value that each end means."""
    if any(map(is_image_file, ends)):
        return _files_between(ends), {}
    named = {end: references.parse(end) for end in ends if end.lower() != "latest"}
    if ABSENT in named or any(reference.digest or not reference.tag for reference in named.values()):
        raise BadInput(f"Only tags have an order, so each end needs one, as in 24.01 or name:1.2. {_COMPARE}")
    if len({reference.repository for reference in named.values()}) > 1:
        raise BadInput(
            f"{' and '.join(named)} are in different repositories, so nothing lies between. {_COMPARE}"
        )
    repository = next(iter(named.values()), references.ngc())
    wanted = [reference.tag for reference in named.values() if reference.tag != "latest"]
    listed = _tags_around(repository, wanted, note)
    for tag in wanted:
        if tag not in listed:
            hint = references.nearest_tags(tag, listed) or " Check its spelling."
            raise BadInput(f"{repository.repository} has no tag {tag}.{hint}")
    tags = references.like(wanted, listed) if wanted else references.matching("", listed)
    if not tags:
        raise BadInput(
            f"The tags {' and '.join(wanted or ['of it'])} differ in more than their numbers. {_COMPARE}"
        )
    short = all(map(references.is_short, named))
    values = {tag: _value(repository, tag, short=short) for tag in tags}
    return tuple(values.values()), {
        end: values.get(reference.tag, values[tags[-1]]) for end, reference in named.items()
    }


def image_versions(name: str | None) -> dict[str, str]:
    """Return the images that a range can choose from, oldest first, each with its version.

    The name may end in a pattern for the tags.
    """
    repository = references.parse(name) if name else references.ngc()
    listed = _listed(repository)
    if not (tags := references.matching(repository.tag, listed)):
        example = next(
            (tag.replace(version, "*", 1) for tag in listed if (version := references.version_of(tag))), "*"
        )
        raise BadInput(
            f"No tag of {repository.repository} is {'like ' + repository.tag if repository.tag else 'a version'}. "
            f'Say how they are spelt, as in repository = "{repository.at(example)}".'
        )
    start = max(repository.tag.find("*"), 0)
    return {_value(repository, tag, short=not name): references.version_of(tag[start:]) for tag in tags}


def _files_between(ends: Sequence[str]) -> tuple[str, ...]:
    """Return the SIF files beside these ends whose names differ from theirs only in numbers, oldest first."""
    files = [Path(end) for end in ends if end.lower() != "latest"]
    if not all(is_image_file(file.name) and file.parent == files[0].parent for file in files):
        raise BadInput(
            f"Nothing lies between {' and '.join(ends)}: give two .sif files in one folder. {_COMPARE}"
        )
    for file in files:
        if not file.is_file():
            raise BadInput(f"There is no image called {file}.")
    names = references.like([file.name for file in files], (path.name for path in files[0].parent.iterdir()))
    if not names:
        raise BadInput(f"The names {' and '.join(ends)} differ in more than their numbers. {_COMPARE}")
    return tuple(str(files[0].parent / name) for name in names)


def _value(repository: Reference, tag: str, *, short: bool) -> str:
    brief = tag.removesuffix("-py3")
    return brief if short and references.is_short(brief) else str(repository.at(tag))


def _listed(repository: Reference) -> list[str]:
    try:
        return Repository(repository).tags()
    except Unmet as error:
        raise BadInput(str(error)) from None


def _tags_around(repository: Reference, ends: Sequence[str], note: Callable[[str], None]) -> list[str]:
    """Return the registry's tags or, if the ends are the user's own builds, the local Docker engine's."""
    has_digest: dict[str, bool] = {}
    with suppress(Unmet, Trouble), engine.connected() as api:
        has_digest = {
            tag: bool(image["RepoDigests"])
            for image in api.images(repository.repository)
            for name, _, tag in (full.rpartition(":") for full in image["RepoTags"] or ())
            if name == repository.repository
        }
    if not ends or not has_digest.keys() >= set(ends):
        return _listed(repository)
    # The classic image store gives a digest only to what a registry has. The containerd store gives one to all.
    if any(has_digest[end] for end in ends):
        with suppress(Unmet, Denied):
            if set(listed := Repository(repository).tags()) >= set(ends):
                return listed
        note(f"No registry shows these tags of {repository.repository}, so only this machine's are searched.")
    return list(has_digest)
