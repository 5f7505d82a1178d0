"""Which host gets what. The workers live in this process, and claim the traits that a test gives them."""

import threading
from concurrent.futures import Future
from contextlib import ExitStack, nullcontext
from dataclasses import replace
from types import SimpleNamespace

import pytest

from orchestrator.catalog import indexes
from orchestrator.catalog.releases import Catalog
from orchestrator.envs.cache import Cache
from orchestrator.envs.container.engine import EngineInfo
from orchestrator.hosts.cluster import service
from orchestrator.hosts.cluster.file_sync import FileSync
from orchestrator.hosts.cluster.fleet import Cluster
from orchestrator.hosts.cluster.messages import Envelope, Reply, WorkerSettings
from orchestrator.hosts.cluster.provider import Worker
from orchestrator.hosts.cluster.worker_table import Need, Site, WorkerTable
from orchestrator.model.cell import Cell
from orchestrator.model.errors import Cancelled, Trouble
from orchestrator.model.events import Activity, Stage
from orchestrator.model.machine import HostKind
from orchestrator.model.plain import from_json, to_json
from orchestrator.runner.runner import Runner
from orchestrator.runner.settings import Settings
from orchestrator.spec.case import find_case
from orchestrator.spec.hosts import SiteTable
from orchestrator.store.store import Store
from orchestrator.system.snapshots import Snapshots
from orchestrator.system.watch import Watch
from tests.rigs import gpus

OLD, NEW = HostKind("linux", "old GPU", "1"), HostKind("linux", "new GPU", "2")
ANY = Need(lambda *_: True, gpus=lambda: 0)


class InProcess:
    """Its workers take their traits from `traits` in turn, and keep the last."""

    table = SiteTable()

    def __init__(self, name, *traits, max_workers=1, queued=False):
        self.name, self.max_workers, self.queued, self.traits = (
            name,
            max_workers,
            queued,
            list(traits) or [{}],
        )
        self.started, self.down = 0, None

    def start(self, watch):
        if self.down:
            raise Trouble(self.down)
        traits = {"name": self.name, **self.traits[min(self.started, len(self.traits) - 1)]}
        engine = traits.pop("engine", None)
        self.started += 1
        topics = {}

        def send(address, envelope, as_task):
            if self.down:
                return Future()
            dask_worker = SimpleNamespace(log_event=lambda topic, event: topics[topic](event))
            reply = from_json(Reply, service._answer(envelope, dask_worker, lambda: False).text)
            if info := reply.info:
                info = replace(info, machine=replace(info.machine, **traits), engine=engine)
                reply = replace(reply, info=info)
            (answer := Future()).set_result(Envelope(to_json(reply)))
            return answer

        return Worker(
            SimpleNamespace(send=send, subscribe=topics.__setitem__), "", lambda: self.down, lambda: None
        )


@pytest.fixture
def probing(firstbad, index, tmp_path_factory):
    catalog, cache = Catalog(indexes.configured()), Cache(tmp_path_factory.getbasetemp() / "placement")

    def start(*providers, limit=None, most_slots=None):
        sites = [
            Site(
                one,
                WorkerSettings(one.name, catalog.indexes, str(cache.folder), slots=1, most_slots=most_slots),
            )
            for one in providers
        ]
        snapshots = Snapshots(cache.folder)
        worker_table = WorkerTable(
            sites, snapshots, print, lambda _, event: nullcontext(Watch(cancelled=event)), limit
        )
        stack.callback(worker_table.close)
        worker_table.open(lambda site: site.provider.queued and bool(site.seen))
        cluster = Cluster(worker_table, FileSync(snapshots), {}, print)
        runner = Runner(Settings(), stack.enter_context(Store(None)), catalog, cluster, cache)
        stack.callback(runner.close)
        return runner

    with ExitStack() as stack:
        yield start


@pytest.fixture
def case(firstbad):
    return replace(find_case(str(firstbad.write("case.py", ""))), params={"n": tuple("0123456789")})


@pytest.mark.slow
def test_repeats_keep_to_one_compiler_and_a_result_is_filed_under_the_host_that_gave_it(probing, case):
    runner = probing(InProcess("a", {"compiler": "gcc 9"}), InProcess("b", {"compiler": "gcc 14"}))
    with runner.on_one_kind(case) as machine:
        plan = runner.plan(Cell(case, {}))
        with runner.fleet.worker_table.reserve(
            Need(lambda _, info: info.machine == machine, gpus=lambda: 0), Watch()
        ):
            first = runner.run(plan)
            waits, cancelled = [], threading.Event()
            runner.emit = lambda event: (
                waits.append(getattr(event, "doing", None)),
                waits[-1] and cancelled.set(),
            )
            with pytest.raises(Cancelled):
                runner.run(plan, 1, cancelled)
        assert (machine.name, first.host, runner.run(plan, 1).host) == ("a", "b", "a")
        assert "waiting for a free slot" in waits
        assert first.key != plan.key and runner.stored(plan).id == first.id


@pytest.mark.slow
def test_a_worker_takes_more_probes_once_they_are_found_to_be_small(
    probing, firstbad, index, signals, tmp_path, monkeypatch
):
    gpus.give(monkeypatch, tmp_path, 1)
    gpus.track_memory(tmp_path / "bin")
    index.add("torch", "2.9.0", gpus.torch())
    index.series("lib", ["1.0", "1.1", "1.2"], lambda _: "")
    source = "import lib, torch\ntorch.ones(1, device='cuda')\ntime.sleep(0.5) if first() else meet(2)"
    case = find_case(str(firstbad.write("case.py", signals.prelude + source))).needing(["torch"])
    runner = probing(InProcess("a"), most_slots=4)
    assert runner.slots == 1
    cells = [Cell(replace(case, timeout=60), {"lib": f"1.{minor}"}) for minor in range(3)]
    assert [probe.outcome.value for probe in runner.each(runner.probe, cells)] == ["pass"] * 3
    assert (len(signals.all), runner.slots, runner.fleet.slots) == (2, 4, 1)


def test_a_workers_progress_arrives_with_its_stage(probing, case):
    runner, events = probing(InProcess("far")), []
    runner.emit = events.append
    runner.probe(Cell(case, {}))
    stages = {event.doing: event.stage for event in events if isinstance(event, Activity)}
    assert stages["running on far"] is Stage.RUNNING


def test_a_search_in_images_takes_a_kind_of_host_that_has_an_engine(probing, case):
    runner = probing(
        InProcess("a", {"kind": OLD}), InProcess("b", {"kind": NEW, "engine": EngineInfo("Docker", "28.2")})
    )
    for images, kind in ((False, OLD), (True, NEW)):
        with runner.on_one_kind(case, images=images) as machine:
            assert machine.kind == kind


def test_a_cell_keeps_its_kind_when_a_host_of_another_is_away_and_moves_when_its_own_is_lost(probing, case):
    def kinds(runner):
        return [runner.plan(Cell(case, {"n": n})).machine.kind for n in case.params["n"]]

    old = InProcess("old", {"kind": OLD})
    with_all = kinds(probing(InProcess("a", {"kind": NEW}), InProcess("b", {"kind": NEW}), old))
    runner = probing(InProcess("b", {"kind": NEW}), old)
    assert set(with_all) == {OLD, NEW}
    assert {now for before, now in zip(with_all, kinds(runner), strict=True) if before == OLD} == {OLD}

    plan = runner.plan(Cell(case, {"n": str(with_all.index(OLD))}))
    runner.fleet.worker_table.sites[1].failures = 3  # so that no time goes on starting it again
    old.down = "The power is off."
    probe = runner.run(plan)
    assert (probe.outcome, probe.host, probe.kind) == ("pass", "b", NEW)


def test_a_queue_submits_a_job_only_for_a_probe_that_waits_and_may_run(probing):
    queue = InProcess("queue", max_workers=8, queued=True)
    fleet = probing(queue, limit=2).fleet
    assert (queue.started, fleet.slots) == (1, 2)
    with (
        fleet.worker_table.reserve(ANY, Watch()) as first,
        fleet.worker_table.reserve(ANY, Watch()) as second,
    ):
        cancelled = threading.Event()
        with (
            pytest.raises(Cancelled),
            fleet.worker_table.reserve(ANY, Watch(lambda *_: cancelled.set(), cancelled)),
        ):
            pass
        assert first is not second and queue.started == 2


def test_a_queue_gives_back_a_node_of_the_wrong_kind_but_not_for_ever(probing):
    nodes = [{"name": "n1", "kind": OLD}, {"name": "n2", "kind": NEW}]
    queue = InProcess("queue", nodes[0], nodes[1], nodes[0], nodes[1], queued=True)
    worker_table, old = probing(queue).fleet.worker_table, Need(lambda _, info: info.machine.kind == OLD)

    with worker_table.reserve(old, Watch()) as worker:
        worker.host.lost = "Pre-empted."
    with worker_table.reserve(old, Watch()) as worker:
        assert (worker.host.name, queue.started) == ("n1", 3)
        worker.host.lost = "Pre-empted."
    with pytest.raises(Trouble, match="No host that can run this"), worker_table.reserve(old, Watch()):
        pass
