"""`firstbad shell`: open a stored probe's environment."""

import os
from collections.abc import Sequence
from dataclasses import replace

from orchestrator.catalog import indexes
from orchestrator.catalog.releases import Catalog
from orchestrator.envs.cache import Cache
from orchestrator.hosts.local import LocalHost
from orchestrator.model.errors import BadInput
from orchestrator.model.events import Activity, Note
from orchestrator.model.finding import Finding
from orchestrator.model.probe import Probe
from orchestrator.model.recipe import Indexes
from orchestrator.probe.hiding import known_secrets
from orchestrator.probe.workspace import Order
from orchestrator.runner.downloads import Downloads
from orchestrator.runner.settings import Settings
from orchestrator.store.store import Store
from orchestrator.system import folders, inherit, uv
from orchestrator.system.snapshots import Snapshots
from orchestrator.system.watch import Watch


def shell(prefix: str, command: Sequence[str], settings: Settings) -> int:
    """Run a shell or a command, and return its exit code. A finding's id stands for its failing probe."""
    configured = indexes.configured(settings.index, settings.torch_index)
    with Store(settings.store, create=False) as store:
        probe = probe_of(store, store.find(prefix))
    # Only the probe says which secrets its command lacks.
    secrets = known_secrets(probe.launch.secrets if probe and probe.launch else (), configured)
    with Store(settings.store, create=False, hidden=secrets) as store:
        probe = probe_of(store, store.find(prefix))
    if not probe or not probe.lock or not probe.launch:
        raise BadInput(f"{prefix} had no environment. `firstbad show {prefix}` says why.")
    with (cache := Cache(settings.cache)).in_use():
        return _enter(probe, command, cache, configured, settings)


def _enter(
    probe: Probe, command: Sequence[str], cache: Cache, configured: Indexes, settings: Settings
) -> int:
    assert probe.lock and probe.launch
    launch = probe.launch
    host = LocalHost(Catalog(configured), cache)
    if not (snapshots := Snapshots(cache.folder)).has(launch.snapshot):
        settings.listener(Note("The case's files have left the cache, so the working folder is empty."))
        launch = replace(launch, snapshot=snapshots.add({}))
    Downloads(settings).announce(host.missing(host.machine, probe.lock), probe.case)
    order = Order(
        probe.lock, launch, {name: os.environ[name] for name in launch.secrets if name in os.environ}
    )
    variables = {**inherit.inherited("TERM", "COLORTERM"), "COLUMNS": "", "PS1": f"({probe.id[:8]}) $ "}
    default = ["sh", "-c", "command -v bash >/dev/null && exec bash --norc || exec sh"]
    watch = Watch(lambda doing, stage: settings.listener(Activity(probe.case, doing, stage)))
    with folders.scratch() as folder:
        if not probe.lock.image:
            variables |= uv.index_variables(configured, folder)  # for `pip install`
        return host.enter(order, command or default, variables, watch)


def probe_of(store: Store, found: Probe | Finding) -> Probe | None:
    if isinstance(found, Probe):
        return found
    return store.probe(found.bad_probe) if found.bad_probe else None
