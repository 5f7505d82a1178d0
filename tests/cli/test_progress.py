"""Progress: a line for each thing learned in a log, one live view on a terminal, and every step with --verbose."""

import os
import pty
import re
from datetime import UTC, datetime

import pytest

from orchestrator.cli.progress import Progress
from orchestrator.model.events import Activity, Probed, SetAside, Stage
from orchestrator.model.outcome import Outcome
from orchestrator.model.probe import Probe
from orchestrator.model.signature import Signature, of_tests
from tests.rigs.projects import FINE, broken, publish

ACTIVITIES = [
    Activity("a", "resolving"),
    Activity("a", "waiting for a free slot", Stage.WAITING),
    Activity("a", "waiting for room", Stage.BLOCKED),
    Activity("a", "pulling image", Stage.PULLING),
    Activity("a", "pulling image, 5%", Stage.PULLING),
    Activity("b", "downloading lib", Stage.DOWNLOADING, ahead=True),
    Activity("a", "running", Stage.RUNNING),
    Activity("a", None),
    Activity("a", "running", Stage.RUNNING),
]
BLAME = "blame repro.py --with lib --good 2010-12-01"


@pytest.mark.parametrize(("verbose", "more"), [(False, []), (True, ["a: running", "a: running"])])
def test_a_slow_stage_gets_one_line_and_a_prefetch_gets_none(capsys, monkeypatch, verbose, more):
    monkeypatch.delenv("FORCE_COLOR", raising=False)
    with Progress(ask=False, verbose=verbose) as progress:
        for activity in ACTIVITIES:
            progress.show(activity)
    lines = [line.strip() for line in capsys.readouterr().err.splitlines()]
    assert lines == ["a: waiting for room", "a: pulling image", *more]


def test_tests_that_are_set_aside_neither_fail_a_line_nor_lead_it(capsys, monkeypatch):
    monkeypatch.delenv("FORCE_COLOR", raising=False)
    old, new = (
        {name: Signature("exception", f"KeyError: {name[-3:]}")} for name in ("a.py::old", "b.py::new")
    )
    with Progress(ask=False) as progress:
        progress.show(SetAside("Setting aside.", checks=tuple(old)))
        for cell, errors in [({"lib": "1"}, old), ({"env": "newest"}, old | new)]:
            probe = Probe("1", "pytest", cell, Outcome.FAIL, datetime.now(UTC), signature=of_tests(errors))
            progress.show(Probed(probe))
    assert [line.split()[1:] for line in capsys.readouterr().err.splitlines()[1:]] == [
        ["pass", "lib", "1", "but", "for", "what", "is", "set", "aside"],
        ["fail", "the", "newest", "versions", "b.py::new:", "KeyError:", "new"],
    ]


@pytest.fixture
def _regression(firstbad, index):
    publish(index, "lib", FINE, broken("needs other>=2.1.0"), broken("needs other>=2.1.0"))
    firstbad.write("repro.py", "import lib\nlib.work()")


@pytest.mark.slow
@pytest.mark.usefixtures("_regression")
def test_a_log_has_each_result_once_with_the_real_error(firstbad):
    done = firstbad(BLAME)
    results = re.findall(r"(?m)^  . (pass|fail)  (.+?)  ", done.err)
    assert len(set(results)) == len(results) <= 6
    assert {("pass", "the good side"), ("fail", "the bad side"), ("fail", "lib 1.1")} <= set(results)
    assert "running" not in done.err and "(run " not in done.err
    assert (
        "other>=2.1.0" in done.err and "other>=2.1.0" in done.out and "<version>" not in done.out + done.err
    )
    assert "(run 2)" in firstbad(BLAME, "--verbose").err


@pytest.mark.slow
@pytest.mark.usefixtures("_regression")
def test_a_terminal_is_left_with_the_culprit_and_no_steps(firstbad, monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("COLUMNS", "200")
    ours, theirs = pty.openpty()
    process = firstbad.spawn(BLAME, stderr=theirs)
    os.close(theirs)
    shown = b""
    with os.fdopen(ours, "rb", buffering=0) as terminal, pytest.raises(OSError, match="Input/output"):
        while True:
            shown += terminal.read(65536)
    assert process.wait() == 0
    assert b"the good side" in shown
    screen, row = [""], 0
    for piece in re.split(r"(\n|\x1b\[[?\d;]*\w)", shown.decode().replace("\r", "")):
        row += {"\n": 1, "\x1b[1A": -1}.get(piece, 0)
        screen += [""] * (row + 1 - len(screen))
        screen[row] = "" if piece == "\x1b[2K" else screen[row] + piece * (piece[:1] not in "\n\x1b")
    left = "\n".join(screen)
    assert "A culprit is lib 1.1." in left and "Bisecting" not in left and "the good side" not in left
