"""Read the PyTorch index, which has one folder for each build of torch and another for its nightlies."""

import re
from concurrent.futures import ThreadPoolExecutor
from html import escape
from pathlib import Path
from urllib.parse import quote

from orchestrator.catalog.pages import Refused
from orchestrator.catalog.release import File, Release
from orchestrator.catalog.releases import Catalog

CORE = ("torch", "torchvision", "torchaudio")
"""Once a build is chosen, these packages come only from the PyTorch index."""
FAMILY = (
    *CORE,
    *("torchtext", "xformers", "triton", "triton-rocm", "triton-xpu"),
    *("pytorch-triton", "pytorch-triton-rocm", "pytorch-triton-xpu"),
)
CUDA_BUILDS = (
    *("cu102", "cu111", "cu113", "cu115", "cu116", "cu117", "cu118", "cu121", "cu124", "cu126", "cu128"),
    *("cu129", "cu130", "cu132", "cu134"),
)
"""A bisection over builds tries each of these that the release has. The list dates from December 2026."""


def releases(catalog: Catalog, name: str, build: str, *, nightly: bool = False) -> tuple[Release, ...]:
    root = catalog.indexes.torch
    try:
        return catalog.page(f"{root}/nightly/{build}" if nightly else f"{root}/{build}", name)
    except Refused:
        # This index says 403 for what it lacks. If it says so for every torch we ask about, we are shut out.
        if name == "torch":
            catalog.page(f"{root}/cpu", "torch")
        else:
            releases(catalog, "torch", build, nightly=nightly)
        return ()


def mirror(catalog: Catalog, build: str, folder: Path, *, nightly: bool) -> dict[str, tuple[Release, ...]]:
    """Write a local index of the torch packages only, because the real one has stale copies of others too."""
    with ThreadPoolExecutor(len(FAMILY)) as pool:
        pages = pool.map(lambda name: releases(catalog, name, build, nightly=nightly), FAMILY)
        found = {name: page for name, page in zip(FAMILY, pages, strict=True) if page or name in CORE}
    for name, page in found.items():
        links = [_link(file) for release in page for file in release.files]
        (folder / name).mkdir(parents=True)
        (folder / name / "index.html").write_text("\n".join(["<!DOCTYPE html>", *links]))
    return found


def _link(file: File) -> str:
    fragment = f"#sha256={quote(file.sha256)}" if file.sha256 else ""
    attributes = f'href="{escape(file.url)}{fragment}"'
    if file.requires_python:
        attributes += f' data-requires-python="{escape(file.requires_python)}"'
    if file.has_metadata:
        attributes += ' data-core-metadata="true"'
    return f"<a {attributes}>{escape(file.name)}</a>"


def cuda_version(build: str | None) -> tuple[int, int] | None:
    """Return the CUDA version of a build, such as (12, 6) for `cu126`."""
    found = re.fullmatch(r"cu(\d+)(\d)", build or "")
    return (int(found[1]), int(found[2])) if found else None
