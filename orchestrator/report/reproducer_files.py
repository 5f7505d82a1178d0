"""Choose the files that a bug report shows. It shows only code, as the user's other files may be private."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

from orchestrator.model.probe import Probe
from orchestrator.system import folders

MOST_FILES = 10
MOST_BYTES = 40_000
"""With the rest of the report, this fits in a GitHub issue."""
_TASK_FILES = {"make": ("GNUmakefile", "makefile", "Makefile"), "just": ("justfile", "Justfile")}
_SETTINGS = ("pyproject.toml", "setup.cfg", "pytest.ini", "tox.ini")
_LANGUAGES = {".py": "python", ".sh": "sh", ".mk": "make"}


@dataclass(frozen=True)
class ReproducerFiles:
    shown: dict[str, str] = field(default_factory=dict)
    """This has the text of each file, by its path."""
    left_out: tuple[str, ...] = ()


def language_of(path: str) -> str:
    return "toml" if path.endswith(".toml") else _LANGUAGES.get(PurePosixPath(path).suffix, "text")


def reproducer_files(probe: Probe, folder: Path) -> ReproducerFiles:
    """Return the files that the failure involves, and all the other code too if there is little of it."""
    entries = dict(sorted(folders.walk(folder), key=lambda pair: pair[0]))
    sizes = {
        path: entry.stat().st_size
        for path, entry in entries.items()
        if _is_code(path) and not entry.is_symlink()
    }
    script = probe.launch.script if probe.launch else None
    wanted = [path for path in _involved(probe) if path in sizes]
    if len(sizes) <= MOST_FILES:
        wanted += sizes
    shown = {script: (folder / script).read_text(errors="replace")} if script else {}
    room = MOST_BYTES
    for path in wanted:
        if path not in shown and len(shown) < MOST_FILES and sizes[path] <= room:
            shown[path] = (folder / path).read_text(errors="replace")
            room -= sizes[path]
    return ReproducerFiles(shown, tuple(path for path in entries if path not in shown))


def _is_code(path: str) -> bool:
    name = PurePosixPath(path).name
    is_task_file = any(name in names for names in _TASK_FILES.values())
    return PurePosixPath(path).suffix in _LANGUAGES or name in _SETTINGS or is_task_file


def _involved(probe: Probe) -> Iterator[str]:
    """Yield what may be paths: those that the command names, then those of the failing tests and the stack."""
    for word in re.findall(r"[\w./-]+", " ".join(probe.launch.command if probe.launch else ())):
        yield from _TASK_FILES.get(word, [word.removeprefix("./")])
    if probe.signature:
        yield from (test.partition(":")[0] for test in probe.signature.tests)
        yield from (frame.path for frame in reversed(probe.signature.frames))
