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
from orchestrator.hosts.cluster import service
from orchestrator.hosts.cluster.belongings import Belongings
from orchestrator.hosts.cluster.calls import Envelope, Reply, Terms
from orchestrator.hosts.cluster.fleet import Cluster
from orchestrator.hosts.cluster.roster import Need, Roster, Site
from orchestrator.hosts.cluster.source import Worker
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

OLD, NEW = HostKind("linux", "old GPU", "1"), HostKind("linux", "new GPU", "2")
ANY = Need(lambda *_: True, gpus=0)


class Near:
    """Its workers take their traits from `traits` in turn, and keep the last."""

    table = SiteTable()

    def __init__(self, name, *traits, most=1, queued=False):
        self.name, self.most, self.queued, self.traits = name, most, queued, list(traits) or [{}]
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
            if facts := reply.facts:
                facts = replace(facts, machine=replace(facts.machine, **traits), engine=engine)
                reply = replace(reply, facts=facts)
            (answer := Future()).set_result(Envelope(to_json(reply)))
            return answer

        return Worker(
            SimpleNamespace(send=send, follow=topics.__setitem__), "", lambda: self.down, lambda: None
        )


@pytest.fixture
def probing(firstbad, index, tmp_path_factory):
    catalog, cache = Catalog(indexes.configured()), Cache(tmp_path_factory.getbasetemp() / "placement")

    def start(*sources, limit=None):
        sites = [Site(one, Terms(one.name, catalog.indexes, str(cache.folder), slots=1)) for one in sources]
        snapshots = Snapshots(cache.folder)
        roster = Roster(sites, snapshots, print, lambda _, event: nullcontext(Watch(cancelled=event)), limit)
        stack.callback(roster.close)
        roster.open(lambda: False)
        cluster = Cluster(roster, Belongings(snapshots), {}, print)
        runner = Runner(Settings(), stack.enter_context(Store(None)), catalog, cluster, cache)
        stack.callback(runner.close)
        return runner

    with ExitStack() as stack:
        yield start


@pytest.fixture
def case(firstbad):
    return replace(find_case(str(firstbad.write("case.py", ""))), params={"n": tuple("0123456789")})


def test_repeats_keep_to_one_compiler_and_a_result_is_filed_under_the_host_that_gave_it(probing, case):
    runner = probing(Near("a", {"compiler": "gcc 9"}), Near("b", {"compiler": "gcc 14"}))
    with runner.on_one_kind(case) as machine:
        plan = runner.plan(Cell(case, {}))
        with runner.fleet.roster.seated(Need(lambda _, facts: facts.machine == machine, gpus=0), Watch()):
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


def test_a_workers_progress_arrives_with_its_stage(probing, case):
    runner, events = probing(Near("far")), []
    runner.emit = events.append
    runner.probe(Cell(case, {}))
    stages = {event.doing: event.stage for event in events if isinstance(event, Activity)}
    assert stages["running on far"] is Stage.RUNNING


def test_a_search_in_images_takes_a_kind_of_host_that_has_an_engine(probing, case):
    runner = probing(Near("a", {"kind": OLD}), Near("b", {"kind": NEW, "engine": "28.2"}))
    for images, kind in ((False, OLD), (True, NEW)):
        with runner.on_one_kind(case, images=images) as machine:
            assert machine.kind == kind


def test_a_cell_keeps_its_kind_when_a_host_of_another_is_away_and_moves_when_its_own_is_lost(probing, case):
    def kinds(runner):
        return [runner.plan(Cell(case, {"n": n})).machine.kind for n in case.params["n"]]

    old = Near("old", {"kind": OLD})
    with_all = kinds(probing(Near("a", {"kind": NEW}), Near("b", {"kind": NEW}), old))
    runner = probing(Near("b", {"kind": NEW}), old)
    assert set(with_all) == {OLD, NEW}
    assert {now for before, now in zip(with_all, kinds(runner), strict=True) if before == OLD} == {OLD}

    plan = runner.plan(Cell(case, {"n": str(with_all.index(OLD))}))
    runner.fleet.roster.sites[1].failures = 3  # so that no time goes on starting it again
    old.down = "The power is off."
    probe = runner.run(plan)
    assert (probe.outcome, probe.host, probe.kind) == ("pass", "b", NEW)


def test_a_queue_submits_a_job_only_for_a_probe_that_waits_and_may_run(probing):
    queue = Near("queue", most=8, queued=True)
    fleet = probing(queue, limit=2).fleet
    assert (queue.started, fleet.slots) == (1, 2)
    with fleet.roster.seated(ANY, Watch()) as first, fleet.roster.seated(ANY, Watch()) as second:
        cancelled = threading.Event()
        with pytest.raises(Cancelled), fleet.roster.seated(ANY, Watch(lambda *_: cancelled.set(), cancelled)):
            pass
        assert first is not second and queue.started == 2


def test_a_queue_gives_back_a_node_of_the_wrong_kind_but_not_for_ever(probing):
    nodes = [{"name": "n1", "kind": OLD}, {"name": "n2", "kind": NEW}]
    queue = Near("queue", nodes[0], nodes[1], nodes[0], nodes[1], queued=True)
    roster, old = probing(queue).fleet.roster, Need(lambda _, facts: facts.machine.kind == OLD)

    with roster.seated(old, Watch()) as seat:
        seat.host.lost = "Pre-empted."
    with roster.seated(old, Watch()) as seat:
        assert (seat.host.name, queue.started) == ("n1", 3)
        seat.host.lost = "Pre-empted."
    with pytest.raises(Trouble, match="No host that can run this"), roster.seated(old, Watch()):
        pass
