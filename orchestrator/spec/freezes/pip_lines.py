"""Read the lines of `pip freeze` output and of requirements files, and pins that were typed."""

import os
import re
from dataclasses import replace
from itertools import pairwise
from pathlib import Path, PureWindowsPath

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from orchestrator.model.errors import BadInput
from orchestrator.spec.freezes.draft import (
    Draft,
    PackageEntry,
    Rank,
    editable,
    from_address,
    release,
    unavailable,
)
from orchestrator.spec.freezes.freeze import TYPED, Freeze
from orchestrator.spec.freezes.markers import Markers
from orchestrator.spec.requirements import (
    EDITABLE,
    INCLUDE,
    INDEX_OPTION,
    NAME,
    install_arguments,
    local_target,
    read_requirements,
    remote_requirement,
    requirement,
)
from orchestrator.spec.text import exists

_PIN = re.compile(rf"(?P<name>{NAME})(?:==|===)(?P<version>[0-9][\w.+!-]*)")
_FROM_FILE = re.compile(rf"(?P<name>{NAME})(?:\[[^]]*\])? *@ *(?P<url>file:.*?)(?: +; *(?P<marker>.+))?")
_EDITABLE_COMMENT = re.compile(rf"^# Editable .*\((?P<name>{NAME})==.*\)\n(?:#.*\n)*-e (?P<path>.+)", re.M)


def are_pins(text: str) -> bool:
    return bool(re.match(rf"\s*{NAME}(?:\[[^]]*\])? *(?:[<>=]|[!~]=)[^/]*$", text))


def read_pins(text: str) -> Freeze:
    """Read pins or ranges with spaces or commas between them, as in `numpy==1.26.4 scipy<1.12`."""
    draft = Draft(Path.cwd(), Markers(), formats=[TYPED])
    tight = re.sub(r" *([<>=!~]+) *", r"\1", text)
    for word in re.split(r"[\s,]+(?=\w)(?![^[]*\])", tight.strip(" ,")):
        if not (are_pins(word) and _read_remote(word, draft)) or draft.not_understood:
            raise BadInput(f"{word!r} is not a pin. Write them as in 'numpy==1.26.4 scipy<1.12'.")
    return draft.finish()


def name_editables(text: str) -> str:
    """Move the name of each editable install out of the comment where `pip freeze` puts it."""
    return _EDITABLE_COMMENT.sub(r"-e \g<path>#egg=\g<name>", text)


def read_requirement(line: str, draft: Draft) -> bool:
    """Read a line with no comment and no hashes, and say whether it was a requirement."""
    if INDEX_OPTION.match(line):
        return _read_options(line, draft)
    if pin := _PIN.fullmatch(line):
        draft.add(release(pin["name"], pin["version"]))
    elif flag := EDITABLE.match(line):
        return _read_editable(line[flag.end() :], draft)
    elif (include := INCLUDE.fullmatch(line)) and include["flag"] in ("-r", "--requirement"):
        return _read_included(include["file"], draft)
    elif file := _FROM_FILE.fullmatch(line):
        if draft.markers.holds(file["marker"] or ""):
            draft.add(from_address(file["name"], file["url"]))
    elif line.startswith(("./", "../", "file:")) or re.fullmatch(r"\.(?:\[.*\])?|[^\s:]+\.whl", line):
        return _read_path(line, draft)
    else:
        return _read_remote(line, draft)
    return True


def looks_frozen(lines: list[str]) -> bool:
    """Return whether a tool wrote these requirements. Tools pin everything and sort; people seldom do both."""
    exact = re.compile(rf"({NAME})(?:\[[^]]*\])?(?:===?[\w.+!-]+(?:\s*;.*)?| @ .*)")
    found = [exact.fullmatch(line) for line in lines if not line.startswith(("-", "git+", ".", "file:"))]
    names = [match[1] for match in found if match]
    out_of_order = sum(
        first.lower() > second.lower() and canonicalize_name(first) > canonicalize_name(second)
        for first, second in pairwise(names)
    )
    # pip-compile puts setuptools and its like after the sorted list.
    return bool(names) and len(names) == len(found) and out_of_order <= len(names) // 10


def read_doubtful(line: str, draft: Draft) -> bool:
    """Read a line that pip would take, though it may be prose or code. Say whether it is to be installed."""
    trial = Draft(draft.base, draft.markers)
    if not (read_requirement(line, trial) and trial.entries):
        draft.note_unused(line)
    for entry in trial.entries:
        draft.add_doubtful(entry, line)
    return any(entry in draft.entries for entry in trial.entries)


def read_command(line: str, draft: Draft) -> bool:
    """Read the packages of a `pip install` line, and say whether it was one. Its files and indexes are not ours."""
    prompt = re.match(r"(?:[!%$] ?|RUN |\+ |(?:##\[group\])?Run )?", line)
    words = install_arguments(line[prompt.end() :]) if prompt else None
    for word in words or ():
        trial = Draft(draft.base, draft.markers)
        if not _read_remote(word, trial) and (" " in word or not word.startswith("-")):
            draft.note_unused(f"pip install {word}")
        for entry in (replace(entry, rank=Rank.STATED) for entry in trial.entries):
            draft.formats.append("pip install")
            # A sentence may begin with these words too.
            if line[0] in "!%" or _PIN.fullmatch(word):
                draft.add(entry)
            else:
                draft.add_doubtful(entry, f"pip install {word}")
    return words is not None


def _read_options(line: str, draft: Draft) -> bool:
    places = [option["url"] for option in INDEX_OPTION.finditer(line) if option["url"]]
    if draft.is_requirements_file:
        line = os.path.expandvars(line)
    elif not all(
        re.match(r"https?://|file:|\.{0,2}/", place) or exists(draft.base / place) for place in places
    ):
        return False
    draft.options.append((line, draft.base))
    return True


def _read_remote(line: str, draft: Draft) -> bool:
    try:
        cleaned = remote_requirement(line)
        if cleaned.startswith("git+"):
            draft.add(PackageEntry("", loose=cleaned))
            return True
        wanted = Requirement(cleaned)
    except ValueError:
        return False
    if not draft.markers.holds(str(wanted.marker or "")):
        return True
    wanted.marker = None
    exact = [each.version for each in wanted.specifier if each.operator in ("==", "===")]
    if wanted.url:
        entry = from_address(wanted.name, wanted.url)
    elif len(exact) == 1 and not exact[0].endswith("*"):
        entry = release(wanted.name, exact[0])
    else:
        entry = PackageEntry(wanted.name, loose=str(wanted))
    if wanted.extras and not entry.reason:
        with_extras = str(wanted) if entry.loose else f"{wanted.name}[{','.join(sorted(wanted.extras))}]"
        entry = replace(entry, loose=with_extras)
    draft.add(entry)
    return True


def _read_editable(target: str, draft: Draft) -> bool:
    egg = re.search(rf"[#&]egg=({NAME})", target)
    if not egg and target.startswith("git+"):
        return _read_remote(target, draft)
    name = egg[1] if egg else _name_of_path(target, draft)
    if name:
        entry = editable(name, target.replace(egg[0], "") if egg else target)
        draft.add(entry if egg else replace(entry, rank=Rank.GUESSED))
    return bool(name)


def _read_path(line: str, draft: Draft) -> bool:
    name = _name_of_path(line, draft)
    try:
        draft.add(PackageEntry("", loose=requirement(line, draft.base)))
    except BadInput:
        if not name:
            return False
        draft.add(replace(unavailable(name, f"installed from {line}, which is not here"), rank=Rank.GUESSED))
    return True


def _name_of_path(target: str, draft: Draft) -> str | None:
    """Guess a project's name from the end of its path, since the project may be on another machine."""
    try:
        path, _ = local_target(target) or (target, "")
    except ValueError:
        return None
    # This class splits at both kinds of slash.
    last = PureWindowsPath(path).name or draft.base.absolute().name
    name = last.partition("-")[0] if last.endswith(".whl") else last
    return "-".join(re.findall(r"[A-Za-z0-9]+", name)) or None


def _read_included(name: str, draft: Draft) -> bool:
    try:
        included = read_requirements(draft.base / name)
    except BadInput as error:
        draft.has_gaps = True
        draft.note_unused(f"-r {name}: {error}")
        return True
    draft.options += included.options
    draft.hashes |= included.hashes
    for line in included.requirements:
        if local_target(line):
            draft.add(PackageEntry("", loose=line))
        else:
            _read_remote(line, draft)
    for line in (*included.ignored, *(f"the constraint {each}" for each in included.constraints)):
        draft.note_unused(line)
    draft.has_gaps |= not looks_frozen(list(included.requirements))
    return True
