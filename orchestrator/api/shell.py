"""`firstbad shell`: open a stored environment, on the user's work tree or on a copy of the files that ran."""

import os
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

from orchestrator.api.stored import side_of, store_with, todays_case, todays_plan
from orchestrator.catalog import indexes
from orchestrator.catalog.releases import Catalog
from orchestrator.envs import links
from orchestrator.envs.cache import Cache
from orchestrator.envs.environment import Environment, Invocation
from orchestrator.hosts.local import LocalHost
from orchestrator.model.checks import Scope
from orchestrator.model.errors import BadInput
from orchestrator.model.events import Activity, Listener, Note
from orchestrator.model.finding import Finding
from orchestrator.model.lock import Lock
from orchestrator.model.probe import Probe
from orchestrator.model.recipe import Indexes
from orchestrator.probe.workspace import SOURCE_FOLDERS, Order
from orchestrator.runner.downloads import Downloads
from orchestrator.runner.runner import open_runner
from orchestrator.runner.settings import Settings
from orchestrator.spec.files import TOOL_FOLDERS
from orchestrator.spec.uv_settings import read_uv_settings
from orchestrator.system import folders, inherit, uv
from orchestrator.system.snapshots import Snapshots
from orchestrator.system.watch import Watch

_FIND_BUILT = '''\
"""Take what a work tree lacks, such as a generated or compiled module, from the project's installed build."""
import os, sys
from importlib.machinery import PathFinder

class Built:
    @staticmethod
    def find_spec(name, path=None, target=None):
        parents = name.split(".")[:-1]
        if parents and parents[0] in {modules!r}:
            return PathFinder.find_spec(name, [os.path.join(folder, *parents) for folder in sys.path])

sys.meta_path.append(Built)
'''


def shell(
    prefix: str, command: Sequence[str], settings: Settings, *, good: bool = False, stored: bool = False
) -> int:
    """Run a shell or a command, and return its exit code.

    A finding's id opens one of its sides on the user's work tree. A probe's, or `stored`, gives the files that ran.
    """
    with store_with(prefix, settings) as (store, found):
        probe = side_of(store, found, good=good) if isinstance(found, Finding) else found
    if probe is found and good:
        raise BadInput(f"{prefix} is one run, and --good is for a finding. Leave it out.")
    if not probe.lock or not probe.launch:
        raise BadInput(f"{prefix} had no environment. `firstbad show {prefix}` says why.")
    configured = indexes.configured(settings.index, settings.torch_index)
    place = partial(_keeping_edits, store.folder / "edits", settings.listener)
    with (cache := Cache(settings.cache)).in_use():
        if isinstance(found, Finding) and found.workplace and not stored:
            try:
                probe, root, projects = _as_of_today(found, probe, settings)
            except BadInput as problem:
                settings.listener(Note(f"{problem} This is a copy of the files that ran."))
            else:
                settings.listener(
                    Note(f"This is the {'good' if good else 'bad'} side, on your own files in {root}.")
                )
                assert probe.lock
                place = partial(_in_work_tree, root, projects, probe.lock)
        assert probe.lock and probe.launch
        host, launch = LocalHost(Catalog(configured), cache), probe.launch
        if not (snapshots := Snapshots(cache.folder)).has(launch.snapshot):
            settings.listener(Note("The case's files have left the cache, so the working folder is empty."))
            launch = replace(launch, snapshot=snapshots.add({}))
        Downloads(settings).announce(host.missing(host.machine, probe.lock), probe.case)
        order = Order(
            probe.lock, launch, {name: os.environ[name] for name in launch.secrets if name in os.environ}
        )
        default = ["sh", "-c", "command -v bash >/dev/null && exec bash --norc || exec sh"]
        watch = Watch(lambda doing, stage: settings.listener(Activity(order.launch.case, doing, stage)))
        with folders.scratch() as folder:
            return host.enter(order, command or default, _variables(probe, configured, folder), watch, place)


def _variables(probe: Probe, configured: Indexes, scratch: Path) -> dict[str, str]:
    variables = {**inherit.inherited("TERM", "COLORTERM"), "COLUMNS": "", "PS1": f"({probe.id[:8]}) $ "}
    # A probe has pytest list every test that passes, which a person does not want.
    variables["PYTEST_ADDOPTS"] = probe.launch.variables.get("PYTEST_ADDOPTS", "") if probe.launch else ""
    is_venv = probe.lock and not probe.lock.image
    return variables | (uv.index_variables(configured, scratch) if is_venv else {})  # for `pip install`


def _as_of_today(finding: Finding, probe: Probe, settings: Settings) -> tuple[Probe, Path, list[Path]]:
    """Return a probe with today's files, the folder that they are in, and the folders of the user's projects."""
    case = todays_case(finding, probe)
    case = replace(case, gpus=None, secrets=tuple(name for name in case.secrets if name in os.environ))
    with open_runner(settings, [case]) as runner:
        plan = todays_plan(runner, case, finding, probe, Scope())
    if plan.refusal:
        raise BadInput(plan.refusal.reason)
    sources = read_uv_settings(case.requirements, case).sources
    projects = [*case.requirements, *(source.address for source in sources if source.kind == "path")]
    return replace(probe, lock=plan.lock, launch=plan.launch), case.root, list(map(Path, projects))


@contextmanager
def _in_work_tree(
    root: Path, projects: Sequence[Path], lock: Lock, invocation: Invocation, environment: Environment
) -> Iterator[Invocation]:
    """Work in the user's own folder, where their projects are imported from, so that an edit counts at once."""
    installed = environment.modules()
    modules = {
        name for dist in lock.distributions if dist.kind == "project" for name in installed.get(dist.name, ())
    }
    sources = [
        folder
        for folder in (project / name for project in projects for name in SOURCE_FOLDERS)
        if any((folder / name).is_dir() or (folder / f"{name}.py").is_file() for name in modules)
    ]
    variables = dict(invocation.variables)
    if sources:
        folders.replace_file(
            finder := invocation.scratch / "site" / "sitecustomize.py",
            _FIND_BUILT.format(modules=modules).encode(),
        )
        paths = *map(str, (finder.parent, *sources)), variables.get("PYTHONPATH")
        variables["PYTHONPATH"] = os.pathsep.join(filter(None, paths))
    yield replace(invocation, folder=root, variables=variables, shared=[*invocation.shared, root, *projects])


@contextmanager
def _keeping_edits(
    inside: Path, listener: Listener, invocation: Invocation, environment: Environment
) -> Iterator[Invocation]:
    """Work in the probe's copy, and afterwards save the files that were edited or made there."""
    work = invocation.scratch / "work"
    before = links.describe(work, [path for path, _ in folders.walk(work)])
    try:
        yield invocation
    finally:
        changed = (Path(path) for path in links.compare(work, before).changed)
        if edits := [
            path for path in changed if (work / path).is_file() and not set(path.parts) & {*TOOL_FOLDERS}
        ]:
            inside.mkdir(exist_ok=True)
            kept = Path(tempfile.mkdtemp(prefix="", dir=inside))
            for path in edits:
                (kept / path).parent.mkdir(parents=True, exist_ok=True)
                shutil.move(work / path, kept / path)
            listener(Note(f"That was a copy of your files. Those that you changed there are kept in {kept}."))
