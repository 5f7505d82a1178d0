"""Complete a project's environment by evidence: run the end that should pass, and add what it lacks.

Only packages that the project names somewhere, or that the user has installed, are ever added.
"""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial, reduce
from importlib.metadata import distributions
from pathlib import Path

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from orchestrator.catalog.release_files import programs_in
from orchestrator.model.case import Case
from orchestrator.model.cell import Cell
from orchestrator.model.errors import BadInput, Trouble, Unmet
from orchestrator.model.lock import Lock
from orchestrator.model.outcome import Outcome
from orchestrator.model.requirement import name_of
from orchestrator.model.trial import Phase, Planning, Trial, TrialResult, Wanted
from orchestrator.model.versions import as_version
from orchestrator.questions.core.lacks import Lack, folder_of, lacks_in, lacks_of
from orchestrator.questions.core.messages import Message
from orchestrator.runner.driver import drive
from orchestrator.runner.lab import HostLab
from orchestrator.spec import declared
from orchestrator.spec.freezes.reading import read_freeze
from orchestrator.spec.lists import PackageList, Rank
from orchestrator.spec.own_project import OwnProject, runs_pytest
from orchestrator.spec.text import read_script

_ANY_PLUGIN = Lack("plugin", "")
_Choice = tuple[PackageList, list[str]]
"""A list, and those of its lines that provide what is lacking."""


def described(lab: HostLab, project: OwnProject, end: Cell | None = None) -> OwnProject:
    """Return the project with what its build backend says, and with the list for tests that this reveals.

    The backend runs with today's tools. With `end`, it runs on that Python and with the tools of that date.
    """
    if not declared.needs_backend(project.described):
        return project
    cell = (
        Cell(project.case, {})
        if end is None
        else replace(end, case=replace(project.case, python=end.case.python))
    )
    table = None
    with suppress(Unmet):
        table = lab.runner.project_table(project.project.root, cell)
    if not table:
        return project
    known, (_, *guesses) = project.lists, project.taken
    project = project.knowing(table=table)
    guess = next((listed for listed in guesses if listed.rank <= Rank.DEVELOPMENT), None)
    likely = [
        listed for listed in project.lists if listed.rank <= (guess.rank if guess else Rank.DEVELOPMENT)
    ]
    better = [listed for listed in project.likeliest(likely) if listed not in known and project.may_guess]
    is_replaced = better and guess and not set(guess.files) & set(project.locks)
    refused = project.learned.refused | ({guess.title} if guess and is_replaced else set())
    return project.knowing(added=(*project.learned.added, *better), refused=refused)


@dataclass
class Needs:
    """One look at what the end that should pass is lacking."""

    lab: HostLab
    project: OwnProject
    ends: Sequence[Cell]
    is_taken: bool
    """Whether the ends have the project. If not, they get it only if it has something that they lack."""
    should_pass: bool
    """Whether the user says that the first end works. If not, what a library fails to import is its own fault."""
    is_exact: bool
    """Whether the answer is about the project's dependencies, so that none of them may be left out."""
    _provided: dict[str, set[Lack]] = field(default_factory=dict)

    def completed(self) -> OwnProject | None:
        """Return the project with what the end lacks, or None if nothing more can be done for it."""
        run, *others = drive(self.lab.runner, self._run_ends(may_stop=True))
        better = self._mended(run, others)
        if better or others or not (self.should_pass and self.is_taken and run.probe.outcome.measured):
            return better
        run, *others = drive(self.lab.runner, self._run_ends(may_stop=False))
        return self._mended(run, others)

    def _mended(self, run: TrialResult, others: Sequence[TrialResult]) -> OwnProject | None:
        if run.probe.outcome is Outcome.UNINSTALLABLE:
            return self._installable(run) if self.is_taken else None
        lacks = self._lacks(run, others)
        if not self.is_taken:
            return self._taken_for(lacks, run)
        better = self._with_own_modules(lacks) or self._with_itself(lacks)
        better = better or self._with_lists(lacks, run) or self._unstuck(run)
        return better or (self._unheld(others[0]) if _shows_nothing(run, others) else None)

    def _run_ends(self, *, may_stop: bool) -> Planning[list[TrialResult]]:
        """Run the first end. The search needs the second too, so that is cancelled only if the first looks wrong."""
        trials, done = [Trial(end) for end in self.ends[: 1 + self.should_pass]], dict[Trial, TrialResult]()
        while waiting := [trial for trial in trials if trial not in done]:
            done |= {trial: run for trial, run in (yield Wanted(waiting, Phase.ENDS)).items() if run}
            first = done.get(trials[0])
            if may_stop and first and (not first.probe.outcome.measured or self._lacks(first, ())):
                break
        return [done[trial] for trial in trials if trial in done]

    def _lacks(self, run: TrialResult, others: Sequence[TrialResult]) -> list[Lack]:
        seen, root = run.observation, run.cell.case.root
        errors = [
            error
            for error in seen.failures.values()
            if self.should_pass or not (error.frames and error.frames[-1].distribution)
        ]
        lacks = [*lacks_of(errors), *lacks_in(seen.reason)]
        # Skipped tests matter only if those that ran show nothing.
        if _shows_nothing(run, others) or seen.outcome is Outcome.SKIP:
            files = {root / check.partition("::")[0] for check in seen.checks.skipped}
            code = "".join(read_script(file) for file in sorted(files) if file.is_file())
            lacks += [Lack("module", name) for name in re.findall(r"importorskip\(\s*[\"']([\w.]+)", code)]
        if seen.outcome is not Outcome.PASS or seen.checks.skipped:
            # pytest only warns of some plugins that it lacks.
            logged = lacks_in(self.lab.runner.store.log(run.probe.id))
            lacks += [
                lack for lack in logged if lack.kind == "plugin" or (not seen.ran_tests and self.should_pass)
            ]
        subjects = {name.replace("-", "_") for name in run.cell.packages}
        return [lack for lack in dict.fromkeys(lacks) if lack.name.lower().partition(".")[0] not in subjects]

    def _taken_for(self, lacks: Sequence[Lack], run: TrialResult) -> OwnProject | None:
        """Return the project, if an end that runs without it lacks something that it has."""
        given, checks = self.project.given, run.observation.checks
        if not lacks or checks.passed - checks.groups:
            return None
        self.project = project = described(self.lab, self.project)
        if not (given.script or given.requirements) or any(lack.name == "pytest" for lack in lacks):
            return project
        own = PackageList(
            "its dependencies", Rank.MAIN, lines=tuple(declared.dependencies(project.described))
        )
        lists, root = [own, *project.lists], project.project.root
        has_any = any(folder_of(lack.name, root) or self._provider(lack, lists, run) for lack in lacks)
        return project if has_any else None

    def _with_own_modules(self, lacks: Sequence[Lack]) -> OwnProject | None:
        """Put a folder on the path, for modules of the project's that nothing installs."""
        root, known = self.project.project.root, self.project.learned.on_path
        found = (folder_of(lack.name, root) for lack in lacks if lack.kind == "module")
        new = {os.path.relpath(folder, root) for folder in found if folder}.difference(known)
        return self.project.knowing(on_path=(*known, *sorted(new))) if new else None

    def _with_itself(self, lacks: Sequence[Lack]) -> OwnProject | None:
        """Install a project that has no build system, as pip would, if its own metadata or program is lacking."""
        project = self.project.described
        own = {Lack("program", name.lower()) for name in project.table("project", "scripts")}
        own.add(Lack("distribution", project.name or ""))
        is_open = self.project.learned.is_installed is None and not (self.is_exact and self.project.locks)
        if is_open and "project" in project.tables and not declared.is_package(project):
            return self.project.knowing(is_installed=True) if own & set(map(_key, lacks)) else None
        return None

    def _with_lists(self, lacks: Sequence[Lack], run: TrialResult) -> OwnProject | None:
        project, names = self.project, []
        lists = [listed for listed in project.lists if listed not in project.taken]
        added: list[PackageList] = []
        for lack in lacks:
            choice = self._provider(lack, lists, run) or self._installed_provider(lack, run)
            if not choice and lack.name == "pytest" and runs_pytest(project.given):
                # A list seemed to have it, as one with only pytest-runner does.
                choice = PackageList("the command", Rank.LOOSE), ["pytest"]
            if not choice:
                continue
            listed, lines = choice
            if listed.rank is Rank.LOOSE or listed.title in project.learned.refused:
                title = f"{', '.join(filter(None, map(name_of, lines)))} from {listed.title}"
                listed = listed.part(title, lines)
            if listed not in project.taken:
                added.append(listed)
                names.append(lack.name)
        if not (added := list(dict.fromkeys(added))):
            return None
        self.lab.runner.tell(Message.LIST_ADDED(names=names, titles=[listed.title for listed in added]))
        return project.knowing(added=(*project.learned.added, *added))

    def _unstuck(self, run: TrialResult) -> OwnProject | None:
        """Take one list fewer or one more, if no test passes for a reason that names nothing."""
        project, seen, say = self.project, run.observation, self.lab.runner.tell
        is_suite = seen.ran_tests or runs_pytest(project.given)
        if not (self.should_pass and is_suite and seen.failures) or seen.checks.passed - seen.checks.groups:
            return None
        # A plugin that a list brought along may keep pytest from starting.
        log = "" if seen.ran_tests else self.lab.runner.store.log(run.probe.id)
        plugins = set(map(canonicalize_name, re.findall(r"\bpytest_\w+", log)))
        for listed in self._guessed():
            if (
                broken := plugins.intersection(map(name_of, project.contents(listed)))
                - project.learned.left_out
            ):
                say(Message.PLUGIN_FAILS(names=sorted(broken)))
                project = project.knowing(left_out=project.learned.left_out | broken)
                return _without(project, listed) if listed.extras else project
        for listed in project.lists:
            is_new = listed not in project.taken and listed.title not in project.learned.refused
            if is_new and listed.rank <= Rank.MAIN and self._new_lines(listed, run):
                say(Message.LIST_TRIED(title=listed.title))
                return project.knowing(added=(*project.learned.added, listed))
        return None

    def _unheld(self, bad: TrialResult) -> OwnProject | None:
        """Lift the pins with which guessed lists hold the project's own dependencies back, and may hide a failure."""
        project, cell = self.project, bad.cell
        is_free = not (self.is_exact or cell.packages or cell.extra) and cell.frozen is None
        if not (is_free and bad.probe.outcome.measured) or cell.case.compare:
            return None
        guessed = [listed for listed in project.taken if listed not in project.main]
        lines = {listed: project.contents(listed) for listed in guessed[1:]}
        if not any(_has_cap(line) for some in lines.values() for line in some):
            return None
        # A pin of pytest or another tool stays: it is part of how the tests are run.
        bare = reduce(_without, guessed, project).case
        own = tuple(line for line in bare.requirements if line != "pytest")
        if not (lock := self._lock_of(replace(bare, requirements=own), bad)):
            return None
        moved = {name for name, version in lock.versions.items() if version != bad.lock.versions.get(name)}
        for listed, some in lines.items():
            if held := sorted(moved & {name_of(line) for line in some if _has_cap(line)}):
                self.lab.runner.tell(Message.PINS_LIFTED(title=listed.title, names=held))
                free = (_unbounded(line) if name_of(line) in held else line for line in some)
                part = listed.part(f"{listed.title} without its pins", free)
                project = _without(project, listed)
                project = project.knowing(added=(*project.learned.added, part))
        return project if project is not self.project else None

    def _guessed(self) -> list[PackageList]:
        """Return the lists that are taken and may be done without: the latest first, and the main one last."""
        project = self.project
        chosen, *guessed = project.taken
        if self.is_exact:
            guessed = [listed for listed in guessed if not set(listed.files) & set(project.locks)]
        elif project.may_guess and not (chosen.extras or chosen.files):
            guessed.insert(0, chosen)
        guessed.reverse()
        return sorted(guessed, key=lambda listed: listed.rank is Rank.MAIN)

    # What provides what

    def _provider(self, lack: Lack, lists: Sequence[PackageList], run: TrialResult) -> _Choice | None:
        """Return the likeliest list that provides something: in a package that it names, or else through one."""
        provides = partial(self._provides, lack, run)
        lines = {listed: self._new_lines(listed, run) for listed in lists}
        # Looking inside a package costs a download, so those with a likely name go first.
        for is_likely in (True, False):
            for listed in lists:
                if is_likely or lack.kind != "plugin" or listed.rank <= Rank.MAIN:
                    some = [line for line in lines[listed] if _sounds_like(lack, name_of(line)) == is_likely]
                    answers = self.lab.each(provides, [name_of(line) or "" for line in some])
                    if found := [line for line, answer in zip(some, answers, strict=True) if answer]:
                        return listed, found
        for listed in lists if lack.kind != "plugin" and "." not in lack.name else ():
            if (
                lines[listed]
                and listed.rank < Rank.LOOSE
                and listed.title not in self.project.learned.refused
            ):
                lock = self._lock_of(self.project.knowing(added=(listed,)).case, run)
                brought = [dist.name for dist in lock.distributions if dist.kind != "project"] if lock else []
                if any(self.lab.each(provides, [name for name in brought if not run.lock.get(name)])):
                    return listed, lines[listed]
        return None

    def _new_lines(self, listed: PackageList, run: TrialResult) -> list[str]:
        """Return a list's packages that a run did not have. A list that cannot be read has none."""
        try:
            lines = self.project.contents(listed)
        except BadInput:
            return []
        had = {None, *self.project.learned.left_out, *(run.probe.lock.versions if run.probe.lock else ())}
        return [line for line in lines if name_of(line) not in had]

    def _provides(self, lack: Lack, run: TrialResult, name: str) -> bool:
        if name not in self._provided:
            self._provided[name] = {Lack("distribution", name), *self._look_inside(name, run)}
        return _key(lack) in self._provided[name]

    def _look_inside(self, name: str, run: TrialResult) -> Iterator[Lack]:
        """Yield what a package's newest wheel, as of the run's date, provides. Without one, go by its name."""
        day = run.cell.as_of
        with suppress(BadInput, Trouble):
            releases = [
                release
                for release in self.lab.releases(name)
                if any(file.is_wheel for file in release.files) and not release.version.is_prerelease
            ]
            timely = [
                release for release in releases if not (day and release.uploaded and release.uploaded > day)
            ]
            if releases:
                files = self.lab.files_of(name, (timely or releases[:1])[-1], run.cell.case.python or "")
                entries = [path for path in files.paths if path.endswith(".dist-info/entry_points.txt")]
                yield from _contents(
                    list(files.paths), "".join(files.read(path).decode() for path in entries)
                )
                return
        bare = re.sub(r"^(python-|py-?)|-python$", "", name)
        for guess in (name, bare):
            yield from (Lack("module", guess.replace("-", "_")), Lack("program", guess))
        yield from [_ANY_PLUGIN] * name.startswith("pytest-")

    def _installed_provider(self, lack: Lack, run: TrialResult) -> _Choice | None:
        """Return the package that provides something in the user's own environment, if that came from the index."""
        root = self.project.project.workspace.root
        places = [root / ".venv", root / "venv", *map(os.environ.get, ("VIRTUAL_ENV", "CONDA_PREFIX"))]
        for place in map(Path, filter(None, places)):
            for dist in distributions(path=list(map(str, place.glob("lib/python*/site-packages")))):
                name = canonicalize_name(dist.metadata["Name"] or "")
                if run.lock.get(name) or (lack.kind == "plugin" and not _sounds_like(lack, name)):
                    continue
                paths = [line.partition(",")[0] for line in (dist.read_text("RECORD") or "").splitlines()]
                if _key(lack) in {
                    Lack("distribution", name),
                    *_contents(paths, dist.read_text("entry_points.txt") or ""),
                }:
                    # The index's package of that name is a stranger's unless it has this very release.
                    with suppress(BadInput):
                        version = as_version(read_freeze(place).pins.get(name, ""))
                        if any(release.version == version for release in self.lab.releases(name)):
                            return PackageList("your own environment", Rank.LOOSE), [name]
        return None

    # An end that cannot be installed

    def _installable(self, run: TrialResult) -> OwnProject | None:
        """Go without the smallest part that keeps the end from being installed, if that part was only guessed."""
        project, learned, build = self.project, self.project.learned, run.observation.failed_build
        if learned.is_installed:
            return self._told("the project itself", run, project.knowing(is_installed=False))
        if build and not run.cell.as_of:
            return None  # Today's build tools may be the very cause that is sought.
        unreadable = declared.needs_backend(project.described) and project.may_guess
        if unreadable and self.should_pass and not (self.is_exact or learned.is_broken):
            return self._told("the project itself", run, project.knowing(is_broken=True))
        guessed = self._guessed()
        words = (
            {build.name}
            if build
            else set(map(canonicalize_name, re.findall(r"[\w.-]*\w", run.probe.summary)))
        )
        named = {name_of(line) or "" for listed in guessed for line in project.contents(listed)} & words
        # An extra is installed whole or not at all.
        extras = [name for listed in project.taken for name in listed.extras]
        with suppress(BadInput):
            named -= set(
                map(name_of, [*declared.dependencies(project.described, extras), *project.given.requirements])
            )
        if len(named := named - {"pytest", *learned.left_out, *run.cell.packages}) == 1:
            return self._told(min(named), run, project.knowing(left_out=learned.left_out | named))
        for listed in guessed:
            without = _without(project, listed)
            lock = self._lock_of(without.case, run) if listed.rank < Rank.LOOSE else None
            if lock and not (lock.get(build.name) if build else run.probe.lock):
                return self._told(listed.title, run, without)
        return None

    def _told(self, part: str, run: TrialResult, project: OwnProject) -> OwnProject:
        why = re.sub(r"`/[^`]*`", "it", run.probe.summary)
        self.lab.runner.tell(Message.GOING_WITHOUT(part=part, why=why))
        return project

    def _lock_of(self, case: Case, run: TrialResult) -> Lock | None:
        """Resolve a case in place of a run's."""
        case = replace(case, python=run.cell.case.python)
        return self.lab.resolve(Cell(case, run.cell.values, as_of=run.cell.as_of)).lock


def _shows_nothing(run: TrialResult, others: Sequence[TrialResult]) -> bool:
    """Return whether the other end has run, and has no failure that the first has not."""
    return bool(others) and others[0].observation.failures.keys() <= run.observation.failures.keys()


def _has_cap(line: str) -> bool:
    return bool(name_of(line) and re.search("==|<|~=", str(Requirement(line).specifier)))


def _unbounded(line: str) -> str:
    need = Requirement(line)
    need.specifier = SpecifierSet()
    return str(need)


def _without(project: OwnProject, listed: PackageList) -> OwnProject:
    """Return the project without a list, which from then on gives only what is found to be lacking."""
    added = tuple(other for other in project.learned.added if other != listed)
    return project.knowing(added=added, refused=project.learned.refused | {listed.title})


def _key(lack: Lack) -> Lack:
    if lack.kind == "plugin":
        return _ANY_PLUGIN
    return replace(
        lack, name=canonicalize_name(lack.name) if lack.kind == "distribution" else lack.name.lower()
    )


def _contents(paths: Sequence[str], entry_points: str) -> Iterator[Lack]:
    """Yield the modules, programs and plugins of a package, given its files and its entry_points.txt."""
    for path in paths:
        if path.endswith((".py", ".so")):
            parts = re.sub(r"^[^/]+\.data/\w+lib/", "", path).partition(".")[0].lower().split("/")
            yield from (Lack("module", ".".join(parts[:depth])) for depth in (1, 2, 3))
    yield from (Lack("program", name.lower()) for name in programs_in(paths, entry_points))
    yield from [_ANY_PLUGIN] * ("[pytest11]" in entry_points)


def _sounds_like(lack: Lack, name: str | None) -> bool:
    """Return whether a package's name suggests it, as pytest-mock does for `mocker` and PyYAML for `yaml`."""
    wanted = re.sub(r"[^a-z0-9]", "", lack.name.lower().partition(".")[0])
    words = [word for word in (name or "").split("-") if word not in ("py", "python", "pytest")] or [
        name or ""
    ]
    return any(word in wanted or wanted in word for word in words)
