"""List the values of each kind of axis in order. To add a kind of axis, add a function here."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from packaging.version import Version

from orchestrator.catalog import torch_index
from orchestrator.catalog.axis import ERA, Axis, day_in
from orchestrator.catalog.cut_off import kept_out_message
from orchestrator.catalog.release import Release, nightly_date
from orchestrator.model.cell import TOOL, Cell
from orchestrator.model.errors import BadInput, nearest
from orchestrator.model.versions import as_version
from orchestrator.runner import image_axes
from orchestrator.runner.runner import Runner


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


def _is_nightly(text: str) -> bool:
    version = as_version(text)
    return text.lower() == "nightly" or bool(nightly_date(version) if version else day_in(text))
