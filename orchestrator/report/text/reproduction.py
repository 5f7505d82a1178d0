"""The files and the commands with which anybody can run both sides of a finding, without firstbad or its store."""

import os
import re
import shlex
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from itertools import count
from pathlib import Path, PurePosixPath

from packaging.utils import canonicalize_name
from packaging.version import Version

from orchestrator.model.cell import describe
from orchestrator.model.finding import Finding
from orchestrator.model.outcome import Outcome
from orchestrator.model.phrases import first_few
from orchestrator.model.probe import Probe
from orchestrator.report.literals import HIDDEN
from orchestrator.report.scrub import ELIDED, Scrubber
from orchestrator.report.text.plain_command import plain_command
from orchestrator.system import folders
from orchestrator.system.snapshots import Snapshots
from orchestrator.system.stand_in_repository import TAGS

MOST_FILES = 10
MOST_BYTES = 40_000
"""With the rest of the report, this fits in a GitHub issue."""
_TASK_FILES = {"make": ("GNUmakefile", "makefile", "Makefile"), "just": ("justfile", "Justfile")}
_SETTINGS = ("pyproject.toml", "setup.cfg", "pytest.ini", "tox.ini")
_LANGUAGES = {".py": "python", ".sh": "sh", ".mk": "make"}


@dataclass(frozen=True)
class ReproducerFiles:
    """The files that are shown: only code, as the user's other files may be private."""

    shown: dict[str, str] = field(default_factory=dict)
    """The text of each file, by its path."""
    left_out: tuple[str, ...] = ()


@dataclass(frozen=True)
class SideCommands:
    title: str
    remark: str
    script: str


@dataclass(frozen=True)
class Reproduction:
    files: dict[str, str]
    left_out: tuple[str, ...] | None
    """The other files that the runs had. None if they are no longer known."""
    good: SideCommands | None
    bad: SideCommands | None

    @property
    def sides(self) -> list[SideCommands]:
        return [side for side in (self.good, self.bad) if side]

    @property
    def where(self) -> str:
        """Say where to run the commands."""
        if self.left_out is None:
            return "The reproducer's files had left the cache, so run this in a folder that has them."
        if not self.left_out:
            return "Run this in an empty folder."
        if not self.files:
            return "Run this in a copy of the project."
        return "Run this in a copy of the project. An empty folder will do if the files below need no others."

    @property
    def saving(self) -> str:
        """Return the commands that write the files. None is overwritten, as the reader may be in the project."""
        lines = []
        for name, text in self.files.items():
            end = next(word for n in count() if (word := f"END{n or ''}") not in text.splitlines())
            path = PurePosixPath(name)
            lines += [f"mkdir -p {shlex.quote(f'./{path.parent}')}"] if path.parent.name else []
            lines += [
                f"[ -e {shlex.quote(name)} ] || cat > {shlex.quote(name)} <<'{end}'",
                text.rstrip("\n"),
                end,
            ]
        return "\n".join(lines)


def language_of(path: str) -> str:
    return "toml" if path.endswith(".toml") else _LANGUAGES.get(PurePosixPath(path).suffix, "text")


def reproducer_files(probe: Probe | None, *, with_project: bool) -> ReproducerFiles | None:
    """Return the script, the files that the command names, and the failing tests. None if they have left the cache.

    `with_project` adds the user's code on the failing stack, and all the other code too if there is little of it.
    """
    snapshots = Snapshots(folders.cache_folder())
    if not (probe and probe.launch and (top := snapshots.folder / probe.launch.snapshot).is_dir()):
        return None
    folder, script = top / probe.launch.folder, probe.launch.script
    found = (
        (os.path.relpath(top / name, folder), entry) for name, entry in folders.walk(top) if name != TAGS
    )
    entries = dict(sorted(found, key=lambda pair: pair[0]))
    sizes = {
        path: entry.stat().st_size
        for path, entry in entries.items()
        if _is_code(path) and not entry.is_symlink()
    }

    def present(paths: Iterable[str]) -> list[str]:
        # A frame's path starts at the top of the copy.
        return [
            name for path in paths for name in (path, os.path.relpath(top / path, folder)) if name in sizes
        ]

    stack = present(frame.path for frame in (probe.signature.frames if probe.signature else ()))
    wanted = present(_named(probe))
    if with_project:
        wanted += [*reversed(stack), *(sizes if len(sizes) <= MOST_FILES else ())]
    elif probe.signature and probe.signature.tests:
        wanted += stack[:1]  # unittest names a test by its module, and not by its file.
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


def _named(probe: Probe) -> Iterator[str]:
    """Yield what may be paths: those that the command names, and those of the failing tests."""
    for word in re.findall(r"[\w./-]+", " ".join(probe.launch.command if probe.launch else ())):
        yield from _TASK_FILES.get(word, [word.removeprefix("./")])
    if probe.signature:
        yield from (test.partition(":")[0] for test in probe.signature.tests)


def sides_of(finding: Finding, probe: Callable[[str], Probe | None]) -> tuple[Probe | None, Probe | None]:
    """Return the good and the bad run. For bounds, they are a release that makes a range untrue, and its neighbour."""
    good, bad = finding.good_probe, finding.bad_probe
    for bound in reversed(finding.bounds):
        for failing in (tested for tested in bound.failing if tested.version in bound.untrue):
            above = [tested for tested in bound.passing if Version(tested.version) > Version(failing.version)]
            good, bad = (above[0] if above else bound.passing[-1]).probe, failing.probe
    return probe(good) if good else None, probe(bad) if bad else None


def reproduction(
    finding: Finding | None, good: Probe | None, bad: Probe | None, files: ReproducerFiles | None
) -> Reproduction | None:
    """Return how to repeat these runs, scrubbed. `files` are the bad one's, or None if they have left the cache."""
    if not (bad and bad.launch):
        return None
    scrubber = Scrubber(filter(None, [good, bad]))
    shown = files.shown if files else {}

    def side(probe: Probe | None, name: str) -> SideCommands | None:
        if not (probe and probe.lock and probe.launch):
            return None
        script = plain_command(
            replace(probe.lock, builds=scrubber.value(probe.lock.builds)),
            scrubber.launch(probe.launch),
            finding.repository if finding else None,
            gpu_host=bool(probe.kind and probe.kind.gpu),
            sources=shown.values(),
            shown=scrubber.text,
            folder=f"{name}-env",
        )
        remarks = list(_expected(finding, probe, is_good=probe is good))
        if bad.launch and probe.launch.snapshot != bad.launch.snapshot:
            when = f"at {finding.sides[0]}" if finding and finding.sides else f"on {probe.started:%Y-%m-%d}"
            remarks.append(f"This side has other files: run it in a copy of the project as it was {when}.")
        if ELIDED in script or HIDDEN in script:
            remarks.append(f"What may be private was replaced by {ELIDED} or {HIDDEN}: fill it in first.")
        title = f"The {name} side" + (f": {versions}" if (versions := _versions(finding, probe)) else "")
        return SideCommands(scrubber.text(title), scrubber.text(" ".join(remarks)), script)

    return Reproduction(
        {scrubber.text(name): scrubber.code(text, language_of(name)) for name, text in shown.items()},
        scrubber.value(files.left_out) if files else None,
        side(good, "good"),
        side(bad, "bad"),
    )


def _versions(finding: Finding | None, probe: Probe) -> str:
    """Name what a run has of the things that the finding blames."""
    if not (finding and probe.lock):
        return ""
    names = [
        finding.axis,
        finding.pairs and finding.pairs.second,
        *(culprit.name for culprit in finding.culprits),
    ]
    names += [bound.name for bound in finding.bounds if not bound.holds]
    values = probe.lock.versions | {"python": probe.lock.python} | probe.cell
    found = {name: values.get(name) or values.get(canonicalize_name(name)) for name in names if name}
    return describe({name: value for name, value in found.items() if value})


def _expected(finding: Finding | None, probe: Probe, *, is_good: bool) -> Iterator[str]:
    """Say what the reader should see."""
    if finding and finding.compared and finding.compared.main and probe.outcome is Outcome.PASS:
        difference = finding.compared.main.difference
        yield f"It passes. Compare its {difference.noun} with that of the other side."
    elif is_good and finding and finding.result.answered and (finding.already_failing or probe.failure):
        others = first_few(finding.already_failing, 3) or probe.summary
        yield f"What the finding is about passes here, but the command still fails: {others}"
    elif probe.outcome is Outcome.PASS:
        yield "It passes."
    else:
        error = finding.signature.quote if finding and finding.signature and not is_good else probe.summary
        yield f"It fails: {error}" if probe.failure else f"It has no result: {probe.summary}"
    if probe.launch and probe.launch.fail_on_text:
        yield f"Output that matches {probe.launch.fail_on_text!r} counts as a failure."
    if probe.launch and probe.launch.pass_on:
        yield f"It has passed once its output matches {probe.launch.pass_on!r}."
