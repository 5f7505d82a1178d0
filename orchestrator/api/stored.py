"""Take up a stored result again: its probes, and their plans with the user's files as they are today."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from orchestrator.catalog import indexes
from orchestrator.model.case import Case
from orchestrator.model.cell import Cell
from orchestrator.model.checks import Scope
from orchestrator.model.errors import BadInput
from orchestrator.model.finding import Finding, Workplace
from orchestrator.model.probe import Probe
from orchestrator.probe.hiding import known_secrets
from orchestrator.runner.placing import Plan
from orchestrator.runner.runner import Runner
from orchestrator.runner.settings import Settings
from orchestrator.spec.case import read_case
from orchestrator.spec.own_project import find_project
from orchestrator.store.store import Store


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
