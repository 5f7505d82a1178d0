"""The PyTorch index: one folder for each build of the torch family, and the same again for nightlies."""

import re
from concurrent.futures import ThreadPoolExecutor
from html import escape
from pathlib import Path
from urllib.parse import quote

from orchestrator.catalog.pages import Refused
from orchestrator.catalog.release import Release
from orchestrator.catalog.releases import Catalog

CORE = ("torch", "torchvision", "torchaudio")
"""Never taken from anywhere else once a build is chosen."""
FAMILY = (
    *CORE,
    *("torchtext", "xformers", "triton", "triton-rocm", "triton-xpu"),
    *("pytorch-triton", "pytorch-triton-rocm", "pytorch-triton-xpu"),
)
CUDA_BUILDS = (
    *("cu102", "cu111", "cu113", "cu115", "cu116", "cu117", "cu118", "cu121", "cu124", "cu126", "cu128"),
    *("cu129", "cu130", "cu132", "cu134"),
)
"""The candidates of a bisection over builds, as of December 2026. The index says which a release has."""


def releases(catalog: Catalog, name: str, build: str, *, nightly: bool = False) -> tuple[Release, ...]:
    root = catalog.indexes.torch
    try:
        return catalog.page(f"{root}/{'nightly/' * nightly}{build}", name)
    except Refused:
        # This index says 403 for what it lacks. If it says so for every torch we ask about, we are shut out.
        if name == "torch":
            catalog.page(f"{root}/cpu", "torch")
        else:
            releases(catalog, "torch", build, nightly=nightly)
        return ()


def mirror(catalog: Catalog, build: str, folder: Path, *, nightly: bool) -> dict[str, tuple[Release, ...]]:
    """Write an index that lists only the family, as the real one also holds stale copies of other packages."""
    with ThreadPoolExecutor(len(FAMILY)) as pool:
        pages = pool.map(lambda name: releases(catalog, name, build, nightly=nightly), FAMILY)
        found = {name: page for name, page in zip(FAMILY, pages, strict=True) if page or name in CORE}
    for name, page in found.items():
        links = [
            f'<a href="{escape(file.url)}'
            + (f"#sha256={quote(file.sha256)}" if file.sha256 else "")
            + '"'
            + (f' data-requires-python="{escape(file.requires_python)}"' if file.requires_python else "")
            + (' data-core-metadata="true"' if file.has_metadata else "")
            + f">{escape(file.name)}</a>"
            for release in page
            for file in release.files
        ]
        (folder / name).mkdir(parents=True)
        (folder / name / "index.html").write_text("\n".join(["<!DOCTYPE html>", *links]))
    return found


def cuda_version(build: str | None) -> tuple[int, int] | None:
    """(12, 6) for `cu126`."""
    found = re.fullmatch(r"cu(\d+)(\d)", build or "")
    return (int(found[1]), int(found[2])) if found else None
