"""Read a venv or a conda environment from its files, without running or changing anything in it."""

import json
import re
from dataclasses import replace
from email.message import Message
from email.parser import HeaderParser
from pathlib import Path
from site import getuserbase
from typing import Any

from orchestrator.model.errors import BadInput
from orchestrator.model.versions import cuda_build, minor_of
from orchestrator.spec.freezes.draft import (
    Draft,
    PackageEntry,
    Rank,
    editable,
    from_address,
    from_git,
    release,
    unavailable,
)
from orchestrator.spec.requirements import NAME

_SITES = ("lib/python*/site-packages", "lib64/python*/site-packages", "lib/pypy*/site-packages")
_INTERPRETERS = ("bin/python", "bin/python3", "Scripts/python.exe", "python.exe")


def is_environment(folder: Path) -> bool:
    return (folder / "pyvenv.cfg").is_file() or (folder / "conda-meta").is_dir()


def read_folder(folder: Path, draft: Draft) -> None:
    if not is_environment(folder):
        inside = [folder / name for name in (".venv", "venv", "uv.lock", "poetry.lock", "requirements.txt")]
        hint = next((f" Did you mean {path}?" for path in inside if path.exists()), "")
        raise BadInput(f"{folder} is not a venv or a conda environment: no pyvenv.cfg or conda-meta.{hint}")
    draft.claims_complete = True
    outer: list[Path] = []
    if (folder / "pyvenv.cfg").is_file():
        outer = _read_venv(folder, draft)
    else:
        _read_conda(folder, draft)
    # Left unresolved: a venv's interpreter is a link, and its target knows nothing of the venv.
    interpreters = (folder.absolute() / name for name in _INTERPRETERS)
    draft.interpreter = next((path for path in interpreters if path.is_file()), None)
    found: dict[str, PackageEntry] = {}
    for site in _sites(folder, draft):
        for entry in _installed(site, draft):
            first = found.setdefault(entry.name, entry)
            if entry.version and first.version and entry.version != first.version:
                reason = f"both {first.version} and {entry.version} are installed"
                found[entry.name] = unavailable(entry.name, reason)
        _read_torch_build(site, draft)
    for entry in found.values():
        draft.add(entry)
    for site in outer:
        if "torch" not in found:
            _read_torch_build(site, draft)
        # Many of a distribution's own, such as python-apt, are on no index or cannot be built from it.
        is_distributions = site.parent.name == "python3" or site.parents[2] == Path("/usr")
        for entry in (entry for entry in _installed(site, draft) if entry.name not in found):
            found[entry.name] = entry
            if is_distributions:
                draft.add_doubtful(entry, f"{entry.name} {entry.version} of the operating system")
            else:
                draft.add(entry)


def _read_venv(folder: Path, draft: Draft) -> list[Path]:
    """Read its settings, and return the folders outside it that it imports from, in Python's order."""
    draft.formats.append("venv")
    settings = dict(re.findall(r"(?m)^([\w-]+) *= *(.*?) *$", _text(folder / "pyvenv.cfg")))
    draft.add_python(settings.get("version_info") or settings.get("version", ""), Rank.IMPORTED)
    if settings.get("include-system-site-packages", "").lower() != "true":
        return []
    home = Path(settings.get("home", ""))
    if not (home.is_absolute() and home.is_dir() and draft.pythons):
        draft.has_gaps = True
        draft.note_unused(f"the packages of the Python in {home}, which is not here")
        return []
    base, own = home.resolve().parent, f"lib*/python{minor_of(draft.pythons[0][1])}/*-packages"
    places = [
        (Path(getuserbase()), own),
        (base / "local", own),
        (base, "lib/python3/dist-packages"),
        (base, own),
    ]
    return list(
        dict.fromkeys(site.resolve() for top, pattern in places for site in sorted(top.glob(pattern)))
    )


def _read_conda(folder: Path, draft: Draft) -> None:
    draft.formats.append("conda environment")
    for record in (folder / "conda-meta").glob("python-[0-9]*.json"):
        draft.add_python(record.name.removeprefix("python-"), Rank.IMPORTED)
    for file in sorted((folder / "etc/conda/env_vars.d").glob("*.json")):
        draft.variables |= _strings(_json(file))
    state = _strings(_json(folder / "conda-meta/state").get("env_vars"))
    # `conda env config vars unset` leaves this mark in place of the value.
    draft.variables = {
        name: value for name, value in (draft.variables | state).items() if value != "***unset***"
    }


def _sites(folder: Path, draft: Draft) -> list[Path]:
    patterns = (*_SITES, "Lib/site-packages")
    sites = sorted({site.resolve() for pattern in patterns for site in folder.glob(pattern)})
    # Changing the Python of a conda environment leaves the old folder behind.
    minors = {minor_of(python) for _, python in draft.pythons}
    return [site for site in sites if site.parent.name.strip("python") in minors] or sites


def _installed(site: Path, draft: Draft) -> list[PackageEntry]:
    entries = []
    for link in sorted(site.glob("*.egg-link")):
        if re.fullmatch(NAME, link.stem):
            entries.append(editable(link.stem, _text(link).partition("\n")[0]))
    for pattern in ("*.dist-info", "*.egg-info", "*.egg/EGG-INFO"):
        for info in sorted(site.glob(pattern)):
            headers = _headers(_text(info / "METADATA") or _text(info / "PKG-INFO") or _text(info))
            name, version = headers.get("Name", "").strip(), headers.get("Version", "").strip()
            # pip renames what it is removing to begin with `~`, and an interrupted run leaves that behind.
            if re.fullmatch(NAME, name) and version and not info.name.startswith("~"):
                entries.append(_entry(info, name, version))
            else:
                draft.note_unused(f"{info.relative_to(site)} is damaged")
    return entries


def _entry(info: Path, name: str, version: str) -> PackageEntry:
    # conda's packages record the folder of the machine that built them.
    if _text(info / "INSTALLER").strip() == "conda":
        return release(name, version)
    origin = _json(info / "direct_url.json")
    match origin:
        case {"url": str(url), "dir_info": {"editable": True}}:
            return editable(name, url)
        case {"url": str(url), "vcs_info": {"vcs": "git", "commit_id": str(commit)}}:
            return from_git(name, url, commit, origin.get("subdirectory"))
        case {"url": str(url), "vcs_info": _}:
            return unavailable(name, f"a checkout of {url}")
        case {"url": str(url)}:
            return from_address(name, url)
    return replace(release(name, version), wheel=_rebuilt_wheel(info))


def _rebuilt_wheel(info: Path) -> str | None:
    """Return the wheel's file name if it has a build tag, as the release then has several to choose from."""
    wheel = _headers(_text(info / "WHEEL"))
    tags = [tag.strip().split("-") for tag in wheel.get_all("Tag", [])]
    if not wheel["Build"] or {len(tag) for tag in tags} != {3}:
        return None
    compressed = "-".join(".".join(dict.fromkeys(part)) for part in zip(*tags, strict=True))
    return f"{info.stem}-{wheel['Build'].strip()}-{compressed}.whl"


def _read_torch_build(site: Path, draft: Draft) -> None:
    source = _text(site / "torch/version.py")
    values = dict(re.findall(r"""(?m)^(cuda|hip|xpu)\b[^=\n]*= *['"]?([\w.]+)""", source))
    if values.get("cuda", "None") != "None":
        draft.cudas.append((Rank.CONDA, cuda_build(values["cuda"])))
    elif set(values.values()) == {"None"}:
        draft.cudas.append((Rank.CONDA, "cpu"))


def _text(path: Path) -> str:
    return path.read_text(encoding="utf-8", errors="replace") if path.is_file() else ""


def _headers(text: str) -> Message:
    return HeaderParser().parsestr(text.partition("\n\n")[0])


def _json(path: Path) -> dict[str, Any]:
    try:
        value = json.loads(_text(path) or "{}")
    except ValueError:
        raise BadInput(f"{path} is damaged. Repair the environment, or give a freeze of it.") from None
    return value if isinstance(value, dict) else {}


def _strings(value: object) -> dict[str, str]:
    return {name: str(text) for name, text in value.items()} if isinstance(value, dict) else {}
