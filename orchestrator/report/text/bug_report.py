"""A bug report that is ready to paste into a project's tracker, and the files that it shows."""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePosixPath

from orchestrator.model.finding import Finding
from orchestrator.model.phrases import first_few
from orchestrator.model.probe import Probe
from orchestrator.report.literals import HIDDEN
from orchestrator.report.scrub import ELIDED, Scrubber
from orchestrator.report.text import markup
from orchestrator.report.text.bounds import BOUND_HEADINGS, bound_rows
from orchestrator.report.text.findings import CAUSE_HEADINGS, causes, facts, headline
from orchestrator.report.text.plain_command import plain_command
from orchestrator.system import folders
from orchestrator.system.stand_in_repository import TAGS

MOST_TESTS = 20

MOST_FILES = 10
MOST_BYTES = 40_000
"""With the rest of the report, this fits in a GitHub issue."""
_TASK_FILES = {"make": ("GNUmakefile", "makefile", "Makefile"), "just": ("justfile", "Justfile")}
_SETTINGS = ("pyproject.toml", "setup.cfg", "pytest.ini", "tox.ini")
_LANGUAGES = {".py": "python", ".sh": "sh", ".mk": "make"}


@dataclass(frozen=True)
class ReproducerFiles:
    """The files that a bug report shows: only code, as the user's other files may be private."""

    shown: dict[str, str] = field(default_factory=dict)
    """The text of each file, by its path."""
    left_out: tuple[str, ...] = ()


def language_of(path: str) -> str:
    return "toml" if path.endswith(".toml") else _LANGUAGES.get(PurePosixPath(path).suffix, "text")


def reproducer_files(probe: Probe, folder: Path) -> ReproducerFiles:
    """Return the files that the failure involves, and all the other code too if there is little of it."""
    top, folder = folder, folder / (probe.launch.folder if probe.launch else "")
    found = (
        (os.path.relpath(top / name, folder), entry) for name, entry in folders.walk(top) if name != TAGS
    )
    entries = dict(sorted(found, key=lambda pair: pair[0]))
    sizes = {
        path: entry.stat().st_size
        for path, entry in entries.items()
        if _is_code(path) and not entry.is_symlink()
    }
    script = probe.launch.script if probe.launch else None
    # A frame's path starts at the top of the copy.
    involved = (name for path in _involved(probe) for name in (path, os.path.relpath(top / path, folder)))
    wanted = [path for path in involved if path in sizes]
    if len(sizes) <= MOST_FILES:
        wanted += sizes
    shown = {script: (folder / script).read_text(errors="replace")} if script else {}
    room = MOST_BYTES
    for path in wanted:
        if path not in shown and len(shown) < MOST_FILES and sizes[path] <= room:
            shown[path] = Path(entries[path]).read_text(errors="replace")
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


def bug_report(finding: Finding | None, probe: Probe | None, files: ReproducerFiles) -> str:
    """Return the report. `probe` is the failing one, and `files` are those of its reproducer."""
    scrubber, command = Scrubber([probe] if probe else []), None
    if probe and probe.lock and probe.launch:
        command = plain_command(
            replace(probe.lock, builds=scrubber.value(probe.lock.builds)),
            scrubber.launch(probe.launch),
            finding.repository if finding else None,
            gpu_host=bool(probe.kind and probe.kind.gpu),
            sources=files.shown.values(),
            shown=scrubber.text,
        )
    sources = [(name, scrubber.code(text, language_of(name))) for name, text in files.shown.items()]
    finding, probe, left_out = scrubber.value((finding, probe, files.left_out))
    return "\n\n".join(_parts(finding, probe, sources, left_out, command)) + "\n"


def _parts(
    finding: Finding | None,
    probe: Probe | None,
    sources: Sequence[tuple[str, str]],
    left_out: Sequence[str],
    command: str | None,
) -> Iterator[str]:
    if finding:
        yield f"## {markup.plain(headline(finding))}"
        if rows := causes(finding):
            yield markup.table(
                CAUSE_HEADINGS, ([markup.code(text) if text else "" for text in row] for row in rows)
            )
        if finding.bounds:
            yield markup.table(
                BOUND_HEADINGS, ([*map(markup.plain, row)] for row in bound_rows(finding.bounds))
            )
        yield "\n".join(f"- **{label}:** {markup.code(text)}" for label, text in facts(finding))
        yield from map(markup.prose, finding.notes)
    elif probe:
        yield f"## {markup.plain(probe.case)}: {probe.outcome}"
    if probe and probe.signature:
        stack = [f"{frame.path}:{frame.line} in {frame.function}" for frame in probe.signature.frames[-12:]]
        yield "### Error"
        error = (probe.signature.printed or probe.signature.text).replace(
            f"{ELIDED}site-packages/", "site-packages/"
        )
        yield markup.fenced("\n".join([*stack, error]))
        if tests := probe.signature.tests:
            more = [f"and {len(tests) - MOST_TESTS:,} more"] if len(tests) > MOST_TESTS else []
            yield "### Failing tests"
            yield markup.fenced("\n".join([*tests[:MOST_TESTS], *more]))
    for name, text in sources:
        yield f"### Reproducer: {markup.code(name)}"
        yield markup.fenced(text, language_of(name))
    if command:
        yield "### To reproduce"
        if left_out:
            others = first_few([markup.code(path) for path in left_out])
            yield f"Run this in a copy of the project. Its other files are not shown here: {others}."
        elif sources:
            yield "Save the code above under its names in an empty folder, and run this there."
        yield markup.fenced(command, "sh")
        if ELIDED in command or HIDDEN in command:
            yield f"What may be private was replaced by `{ELIDED}` or `{HIDDEN}`: fill it in first."
    if finding and finding.moved:
        yield "### What differs between the passing and the failing environment"
        moved = ((move.name, move.before or "absent", move.after or "absent") for move in finding.moved)
        yield markup.table(("", "passes", "fails"), moved)
    for change in finding.changes if finding else ():
        summary = f"{markup.code(change.function)} changed, in {markup.code(change.path)}"
        yield f"<details><summary>\n\n{summary}\n\n</summary>"
        yield markup.fenced(change.diff, "diff")
        yield "</details>"
    if probe and probe.lock:
        yield f"Python {probe.lock.python} on {probe.kind}. Found with firstbad."
