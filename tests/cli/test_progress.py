"""Off a terminal, progress is one line for each slow step."""

from orchestrator.cli.progress import Progress
from orchestrator.model.events import Activity, Stage


def test_a_slow_stage_gets_one_line_and_a_prefetch_gets_none(capsys, monkeypatch):
    monkeypatch.delenv("FORCE_COLOR", raising=False)
    with Progress(ask=False) as progress:
        for activity in [
            Activity("a", "resolving"),
            Activity("a", "waiting for a free slot", Stage.WAITING),
            Activity("a", "waiting for room", Stage.BLOCKED),
            Activity("a", "pulling image", Stage.PULLING),
            Activity("a", "pulling image, 5%", Stage.PULLING),
            Activity("b", "downloading lib", Stage.DOWNLOADING, ahead=True),
            Activity("a", "running", Stage.RUNNING),
            Activity("a", None),
            Activity("a", "running", Stage.RUNNING),
        ]:
            progress.show(activity)
    lines = [line.strip() for line in capsys.readouterr().err.splitlines()]
    assert lines == ["a: waiting for room", "a: pulling image", "a: running", "a: running"]
