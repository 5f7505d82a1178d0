"""`firstbad verify`: run the user's code, as it is now, in the two environments of a finding."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from orchestrator.catalog import indexes
from orchestrator.matrix.drift import drift_signature
from orchestrator.model.case import Case
from orchestrator.model.cell import Cell
from orchestrator.model.checks import Checks, Scope
from orchestrator.model.errors import BadInput
from orchestrator.model.events import Note
from orchestrator.model.finding import Finding, Workplace
from orchestrator.model.observation import Observation
from orchestrator.model.oracle import with_lost_checks
from orchestrator.model.outcome import Outcome
from orchestrator.model.phrases import first_few
from orchestrator.model.probe import Probe
from orchestrator.probe.hiding import known_secrets
from orchestrator.questions.core.comparer import Comparer, Unmeasured
from orchestrator.questions.core.context import Context
from orchestrator.questions.core.messages import Message
from orchestrator.runner.driver import drive
from orchestrator.runner.lab import HostLab
from orchestrator.runner.placing import Plan
from orchestrator.runner.runner import Runner, open_runner
from orchestrator.runner.settings import Settings
from orchestrator.search.repeats import FLAKY_TRIES
from orchestrator.spec.case import read_case
from orchestrator.spec.own_project import find_project
from orchestrator.store.store import Store


@dataclass(frozen=True)
class Verified:
    finding: Finding
    good: Probe
    bad: Probe
    """Like `good`, a fresh run. It has failed if it skips or lacks a test that it should have passed.

    For a finding of `--compare`, it has also failed if the quantity still differs from the good side's.
    """
    folder: Path
    """Where the code was taken from."""
    notes: tuple[Note, ...] = ()

    @property
    def passed(self) -> bool:
        return self.good.outcome is self.bad.outcome is Outcome.PASS


def verify(finding: str, *, settings: Settings | None = None) -> Verified:
    """Run today's code with the packages of a finding's good side, and with those of its bad side.

    `finding` is an id, or the start of one.
    """
    settings = settings or Settings()
    with store_with(finding, settings) as (store, found):
        if isinstance(found, Probe):
            raise BadInput(f"{finding} is one run. Give the id from the `look closer` line of an answer.")
        before = side_of(store, found, good=True), side_of(store, found, good=False)
    case = todays_case(found, before[1])
    old = found.already_failing
    scope = Scope(keep_going=True, without=old) if old else Scope()
    notes = [Message.FAILED_ON_BOTH_SIDES(tests=first_few(old))] if old else []
    with (
        open_runner(settings, [case]) as runner,
        runner.on_one_kind(
            case, before[1].kind, images=any(probe.lock and probe.lock.image for probe in before)
        ) as machine,
    ):
        runner.since = runner.began
        runner.note(f"Running your code as it is now, from {case.root}.")
        plans = [todays_plan(runner, case, found, probe, scope) for probe in before]
        good, bad = runner.each(runner.run, plans, lambda: runner.slots)
        # A flaky failure may only have stayed away.
        for repeat in range(1, FLAKY_TRIES if found.confidence is not None else 0):
            if bad.outcome is Outcome.PASS:
                bad = runner.run(plans[1], repeat)
        mended = _tests_of(found, runner.observe(before[0]).checks)
        others = runner.observe(good).checks
        others = replace(others, passed=others.passed - runner.observe(before[1]).checks.skipped)
        good, bad = _requiring(runner, good, mended), _requiring(runner, bad, mended, others)
        if found.compared and good.outcome is bad.outcome is Outcome.PASS:
            comparer = Comparer(Context(HostLab(runner, machine), runner.tell), found.compared.quantity)
            good, bad = _compared(runner, comparer, plans, good, bad)
    return Verified(found, good, bad, case.root, tuple(notes))


def _compared(
    runner: Runner, comparer: Comparer, plans: Sequence[Plan], good: Probe, bad: Probe
) -> tuple[Probe, Probe]:
    """Fail the bad side if the quantity still differs, and a side that gives nothing to compare."""
    runner.ready_made = dict(zip(("good", "bad"), plans, strict=True))
    first, second = (Cell(plans[0].cell.case, {"env": side}) for side in ("good", "bad"))
    try:
        difference = drive(runner, comparer.differs(first, second, is_same=False))
    except Unmeasured as stop:
        probe, reason = stop.result.probe, stop.result.observation.reason
        if probe.outcome is Outcome.PASS:
            probe = replace(probe, outcome=Outcome.ERROR, reason=f"There is nothing to compare. {reason}")
        return (probe, bad) if stop.result.cell == first else (good, probe)
    if not difference or difference.is_improvement:
        return good, bad
    moved = drift_signature(difference, "the good side", "the good side's")
    return good, replace(bad, outcome=Outcome.FAIL, signature=moved)


def _tests_of(finding: Finding, before: Checks) -> Checks:
    """Return the tests that a finding is about, which may be named by their file, as they passed on its good side."""
    names = {test for failure in finding.failures for test in failure.tests}
    starts = tuple(name + joint for name in names for joint in ("::", "/", "."))
    return replace(
        before, passed=frozenset(test for test in before.passed if test in names or test.startswith(starts))
    )


def _requiring(runner: Runner, probe: Probe, *baselines: Checks) -> Probe:
    """Return a probe that has failed if it did not run what passed in these. To skip a test is not to mend it."""
    seen = runner.observe(probe)
    for checks in baselines if probe.launch and (probe.outcome is Outcome.PASS or probe.idle) else ():
        assert probe.launch
        seen = with_lost_checks(Observation(Outcome.PASS, checks=checks), seen, probe.launch.scope)
        probe = replace(probe, outcome=seen.outcome, signature=seen.signature)
    return probe


@contextmanager
def store_with(prefix: str, settings: Settings) -> Iterator[tuple[Store, Probe | Finding]]:
    """Yield what has this id, and a store that puts the shell's secrets back into its commands."""
    with Store(settings.store, create=False) as store:
        probe = probe_of(store, store.find(prefix))
    names = probe.launch.secrets if probe and probe.launch else ()
    secrets = known_secrets(names, indexes.configured(settings.index, settings.torch_index))
    with Store(settings.store, create=False, hidden=secrets) as store:
        yield store, store.find(prefix)


def probe_of(store: Store, found: Probe | Finding) -> Probe | None:
    """Return a probe itself, or a finding's failing one."""
    if isinstance(found, Probe):
        return found
    return store.probe(found.bad_probe) if found.bad_probe else None


def side_of(store: Store, finding: Finding, *, good: bool) -> Probe:
    """Return the probe of one side, which has a lock and a launch."""
    identifier, short = finding.good_probe if good else finding.bad_probe, finding.id[:8]
    probe = store.probe(identifier) if identifier else None
    if not (probe and probe.lock and probe.lock.platform and probe.launch):
        raise BadInput(
            f"{short} has no {'good' if good else 'bad'} environment. `firstbad show {short}` says why."
        )
    return probe


def todays_case(finding: Finding, probe: Probe) -> Case:
    """Return a finding's case with the user's files: those in this folder if they fit, or else where they were."""
    launch, here = probe.launch, Path.cwd()
    assert launch
    place = finding.workplace or Workplace(str(here), ".", launch.script, projects=(".",) * _is_project(here))

    def fits(folder: Path) -> bool:
        root = folder / place.root
        return (root / (place.script or ".")).exists() and all(
            _is_project(folder / path) for path in place.projects
        )

    is_likely = place.script or place.projects or find_project(here) == here
    folder = next(filter(fits, (here, Path(place.folder)) if is_likely else (Path(place.folder), here)), None)
    if not folder:
        wanted = Path(place.root, place.script) if place.script else f"The project of {finding.case}"
        raise BadInput(
            f"{wanted} is not here. Go to the folder that has it, and keep FIRSTBAD_STORE on this store."
        )
    root = (folder / place.root).resolve()
    case = read_case(root / place.script) if place.script else Case(launch.case, root)
    return replace(
        case,
        name=launch.case,
        command=launch.command,
        requirements=tuple(str((folder / path).resolve()) for path in place.projects),
        builds={},
        requires_python=None,
        files=case.files if place.script else place.files,
        data={name: path for name, path in launch.data.items() if Path(path).exists()} | case.data,
        secrets=launch.secrets,
        gpus=launch.gpus,
    )


def _is_project(folder: Path) -> bool:
    return any((folder / name).is_file() for name in ("pyproject.toml", "setup.py"))


def todays_plan(runner: Runner, case: Case, finding: Finding, probe: Probe, scope: Scope) -> Plan:
    """Return the plan of a stored probe, with today's files, and today's builds of the user's own projects."""
    lock, launch = probe.lock, probe.launch
    assert lock and launch
    own = {dist.name for dist in lock.distributions if dist.kind == "project" and dist.name not in probe.cell}
    neighbours = own & runner.recipes.recipe(Cell(case, {})).neighbours.keys()
    cell = Cell(
        case,
        {"image": lock.image.reference} if lock.image else {"python": lock.python},
        frozen=(*case.requirements, *sorted(neighbours)) if own else (),
        under_test=tuple(name for name in (finding.axis, *probe.cell) if name in lock.versions),
    )
    plan = runner.plan(cell, pull=True)
    launch = replace(
        launch,
        snapshot=plan.launch.snapshot,
        folder=plan.launch.folder,
        data=plan.launch.data,
        data_stamp=plan.launch.data_stamp,
        variables=plan.launch.variables | launch.variables,
        scope=scope,
    )
    plan = replace(plan, cell=replace(cell, values=probe.cell), launch=launch)
    if plan.refusal or not plan.lock:
        return plan
    built = {dist.name: dist for dist in plan.lock.distributions if dist.name in own}
    for name in sorted(own - built.keys()):
        raise BadInput(
            f"{probe.id[:8]} ran your project {name}, which is not in {case.root}. Go to its folder."
        )
    lock = replace(
        lock,
        python_build=plan.lock.python_build,
        distributions=tuple(built.get(dist.name, dist) for dist in lock.distributions),
    )
    plan = replace(plan, lock=lock)
    return replace(plan, key=plan.key_on(plan.machine))
