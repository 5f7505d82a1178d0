"""Read which tools a source asks for in order to be built. None of its code is run."""

import configparser
import io
import re
import tarfile
import tomllib
import zipfile
import zlib
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from orchestrator.catalog.releases import Catalog
from orchestrator.model.requirement import name_of
from orchestrator.model.versions import as_version

DEFAULT_BUILD_REQUIREMENTS = ("setuptools", "wheel")
"""A source that names no tools is built with these."""
_FILES = ("pyproject.toml", "setup.cfg", "setup.py")
_AT_THE_TOP = re.compile(rf"[^/]+/({'|'.join(map(re.escape, _FILES))})")


def build_requirements(catalog: Catalog, name: str, version: str) -> tuple[str, ...]:
    """Return the tools of a release on an index."""
    releases = (release for release in catalog.releases(name) if release.version == as_version(version))
    source = next((file for release in releases for file in release.files if not file.is_wheel), None)
    return build_requirements_of(catalog.pages.download(source.url)) if source else DEFAULT_BUILD_REQUIREMENTS


def build_requirements_of(archive: bytes) -> tuple[str, ...]:
    with suppress(tarfile.TarError, zipfile.BadZipFile, EOFError, zlib.error):
        return _requirements(_unpacked(archive))
    return DEFAULT_BUILD_REQUIREMENTS


def build_requirements_in(source: Path) -> tuple[str, ...]:
    """`source` is a project's folder, or an archive of one."""
    if source.is_file():
        return build_requirements_of(source.read_bytes())
    paths = (source / name for name in _FILES)
    return _requirements({path.name: path.read_bytes() for path in paths if path.is_file()})


def _unpacked(data: bytes) -> dict[str, bytes]:
    if zipfile.is_zipfile(io.BytesIO(data)):
        with zipfile.ZipFile(io.BytesIO(data)) as packed:
            names = filter(None, map(_AT_THE_TOP.fullmatch, packed.namelist()))
            return {found[1]: packed.read(found[0]) for found in names}
    with tarfile.open(fileobj=io.BytesIO(data)) as archive:
        return {
            found[1]: file.read()
            for member in archive
            if (found := _AT_THE_TOP.fullmatch(member.name)) and (file := archive.extractfile(member))
        }


def _requirements(files: Mapping[str, bytes]) -> tuple[str, ...]:
    pyproject, setup_cfg, setup_py = (files.get(name, b"").decode(errors="replace") for name in _FILES)
    lines = list(DEFAULT_BUILD_REQUIREMENTS)
    with suppress(tomllib.TOMLDecodeError, KeyError):
        lines = tomllib.loads(pyproject)["build-system"]["requires"]
    with suppress(configparser.Error):
        settings = configparser.RawConfigParser()
        settings.read_string(setup_cfg)
        lines += settings.get("options", "setup_requires").splitlines()
    for listed in re.findall(
        r"(?i)setup_requires['\"\]]*\s*[=:]\s*[\[(](.*?)[\])]\s*,?\s*$", setup_py, re.S | re.M
    ):
        lines += [line for _, line in re.findall(r"(['\"])(.+?)\1", listed)]
    return tuple(line.strip() for line in lines if name_of(line.strip()))
