"""A task's clock and its events follow its stage, whatever words describe it."""

from contextlib import closing
from types import SimpleNamespace

import pytest

from orchestrator.model.events import Activity, Stage
from orchestrator.runner import threads
from orchestrator.runner.threads import Threads


@pytest.mark.parametrize("idle", [Stage.WAITING, Stage.BLOCKED])
def test_time_spent_idle_is_not_time_at_work(monkeypatch, idle):
    clock = SimpleNamespace(now=0)
    monkeypatch.setattr(threads, "time", SimpleNamespace(monotonic=lambda: clock.now))
    with closing(Threads(lambda _: None)) as job, job.watching("cell") as watch:
        watch.say("resolving")
        watch.say("in line", idle)
        clock.now = 100
        assert job.at_work("cell") == 0
        watch.say("waiting-room 1.0 is building", Stage.BUILDING)
        clock.now = 107
        assert job.at_work("cell") == 7


def test_the_listener_hears_the_stage_and_whether_the_task_is_a_prefetch():
    events = []
    with closing(Threads(events.append)) as job, job.watching("cell", ahead=True) as watch:
        watch.say("downloading lib", Stage.DOWNLOADING)
    assert events == [Activity("cell", "downloading lib", Stage.DOWNLOADING, True), Activity("cell", None)]
