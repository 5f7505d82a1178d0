"""Read the PyTorch index, which has one folder for each build of torch and another for its nightlies."""

import re
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace

from packaging.version import Version

from orchestrator.catalog.indexes import is_under
from orchestrator.catalog.pages import Refused
from orchestrator.catalog.release import Release
from orchestrator.catalog.releases import Catalog
from orchestrator.model.errors import Trouble
from orchestrator.model.machine import TORCH_BUILD

CORE = ("torch", "torchvision", "torchaudio")
"""Once a build is chosen, these packages come only from the PyTorch index."""
FAMILY = (
    *CORE,
    *("torchtext", "xformers", "triton", "triton-rocm", "triton-xpu"),
    *("pytorch-triton", "pytorch-triton-rocm", "pytorch-triton-xpu"),
)
COMPANIONS = ("torchao", "torchcodec", "torchrec", "torch-tensorrt", "fbgemm-gpu", "fbgemm-gpu-genai")
"""These are compiled for each build of torch too, but many people take them from the default index."""
HAS_BUILDS = re.compile("|".join([*FAMILY, *COMPANIONS, "torchdata", "torchtune"]))
ROCM = ("rocm", "rocm-sdk-core", "rocm-sdk-libraries", "rocm-sdk-devel")
"""From ROCm 7.14, torch requires `rocm`, which brings these and a `rocm-sdk-device-*` for each model of card."""
CUDA_BUILDS = (
    *("cu102", "cu111", "cu113", "cu115", "cu116", "cu117", "cu118", "cu121", "cu124", "cu126", "cu128"),
    *("cu129", "cu130", "cu132", "cu134"),
)
"""A bisection over builds tries each of these that the release has. The list dates from December 2026."""


def releases(catalog: Catalog, name: str, build: str, *, nightly: bool = False) -> tuple[Release, ...]:
    try:
        return catalog.page(_folder(catalog, build, nightly), name)
    except Refused:
        # This index says 403 for what it lacks. If it says so for every torch we ask about, we are shut out.
        if name == "torch":
            catalog.page(_folder(catalog, "cpu", nightly=False), "torch")
        else:
            releases(catalog, "torch", build, nightly=nightly)
        return ()


def family(
    catalog: Catalog, build: str, *, nightly: bool, more: Iterable[str] = ()
) -> dict[str, tuple[Release, ...]]:
    """Return the releases of each torch package of a build. The index has stale copies of other packages too."""
    names = list(FAMILY)
    if build.startswith("rocm"):
        # There is a package for each model of card, and only the build's front page lists them.
        with suppress(Trouble):
            more = [
                *more,
                *rocm_names(
                    catalog.pages.get(_folder(catalog, build, nightly), "").body.decode(errors="replace")
                ),
            ]
        names = list(dict.fromkeys([*names, *ROCM, *sorted(more)]))
    with ThreadPoolExecutor(len(FAMILY)) as pool:
        pages = pool.map(lambda name: releases(catalog, name, build, nightly=nightly), names)
        return {name: page for name, page in zip(names, pages, strict=True) if page or name in CORE}


def companions(catalog: Catalog, build: str, *, nightly: bool) -> dict[str, tuple[Release, ...]]:
    """Return the releases of each companion that is compiled for a build, and not merely copied there."""
    with ThreadPoolExecutor(len(COMPANIONS)) as pool:
        pages = pool.map(lambda name: releases(catalog, name, build, nightly=nightly), COMPANIONS)
        listed = zip(COMPANIONS, pages, strict=True)
        return {name: page for name, page in listed if any(release.version.local for release in page)}


def with_true_dates(catalog: Catalog, name: str, page: Sequence[Release]) -> tuple[Release, ...] | None:
    """Return a page with the dates that the usual index has for its versions, or None if that has none of them.

    The PyTorch index's own dates only say when a file was last copied. A version that the usual index lacks gets
    the date of the next one, and none if it is the newest.
    """
    usual = (url for url in catalog.indexes.allowed(name) if not is_under(url, catalog.indexes.torch))
    listed = next(filter(None, (catalog.page(url, name) for url in usual)), ())
    dates = {release.version: release.uploaded for release in listed if release.uploaded}
    if dates.keys().isdisjoint(Version(release.version.public) for release in page):
        return None

    def dated(release: Release) -> Release:
        version = Version(release.version.public)
        date = dates.get(version) or min(
            (date for later, date in dates.items() if later > version), default=None
        )
        return replace(release, files=tuple(replace(file, uploaded=date) for file in release.files))

    return tuple(map(dated, page))


def without_build(name: str, version: str) -> str:
    """Return a version without a label such as `+cpu`, which the `cuda` axis chooses. Any other label stays."""
    is_build = HAS_BUILDS.fullmatch(name) and re.search(rf"\+({TORCH_BUILD})$", version)
    return version.partition("+")[0] if is_build else version


def rocm_names(text: str) -> set[str]:
    """Return the packages of ROCm's SDK that a text names."""
    found = re.findall(r"rocm[-_]sdk(?:[-_][a-z][a-z0-9]*)+", text)
    return {name.replace("_", "-") for name in found}


def _folder(catalog: Catalog, build: str, nightly: bool) -> str:
    return f"{catalog.indexes.torch}/nightly/{build}" if nightly else f"{catalog.indexes.torch}/{build}"


def cuda_version(build: str | None) -> tuple[int, int] | None:
    """Return the CUDA version of a build, such as (12, 6) for `cu126`."""
    found = re.fullmatch(r"cu(\d+)(\d)", build or "")
    return (int(found[1]), int(found[2])) if found else None
