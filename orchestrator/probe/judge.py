"""From how a run ended and what it printed to its outcome."""

import signal
from collections.abc import Callable
from dataclasses import dataclass, replace

from orchestrator.model.normalise import shorten
from orchestrator.model.outcome import Outcome
from orchestrator.model.probe import Result
from orchestrator.model.recipe import Launch
from orchestrator.model.signature import Frame, Signature
from orchestrator.probe.launchers import is_pytest
from orchestrator.probe.logs.chains import frames_of
from orchestrator.probe.logs.cleaning import Line, clean
from orchestrator.probe.logs.crashes import read_crash
from orchestrator.probe.logs.last_words import remarks
from orchestrator.probe.logs.launchers import child_status, through_shell
from orchestrator.probe.logs.root import failure_at, failure_of, own_lines, read_suite
from orchestrator.probe.logs.suites import Suite, suite_signature
from orchestrator.probe.logs.trouble import trouble

SKIP_CODE = 125
_PYTEST_MISUSED = 4
_NO_TESTS = 5


@dataclass(frozen=True)
class Ending:
    code: int | None = None
    """The exit code, if it exited."""
    signal: int | None = None
    """The signal that killed it, unless we sent it."""
    timed_out: bool = False
    passed_on: bool = False
    """Whether we stopped it because `pass_on` matched."""
    failing_line: str | None = None
    """The first line of output that matched `fail_on_text`. The log may no longer hold it."""
    out_of_memory: bool = False
    """Whether the container engine says so."""


def judge(ending: Ending, log: str, launch: Launch, owner: Callable[[str], str | None]) -> Result:
    """The outcome, with its signature or reason.

    `owner` names the distribution of a path that is relative to site-packages.
    """
    if ending.passed_on and ending.failing_line is None:
        return Result(Outcome.PASS)
    lines = clean(log)
    suite = read_suite(lines)
    status = _status(ending, lines, suite)
    if status == SKIP_CODE:
        said = remarks(own_lines(lines)) or [line.text for line in own_lines(lines)]
        return Result(Outcome.SKIP, reason=shorten(said[-1]) if said else "The reproducer exited with 125.")
    if ending.failing_line is None and not ending.timed_out:
        if status is None:
            return Result(Outcome.ERROR, reason="The run ended without an exit code.")
        if unjudged := _without_verdict(status, suite, launch):
            return unjudged
        if status == 0:
            return Result(Outcome.PASS)
    signature = _signature(ending, status, lines, suite, launch)
    if reason := trouble(signature, launch.expect):
        return Result(Outcome.ERROR, reason=reason)
    frames = tuple(_owned(frame, owner) for frame in signature.frames)
    return Result(Outcome.FAIL, replace(signature, frames=frames))


def _status(ending: Ending, lines: list[Line], suite: Suite) -> int | None:
    """The exit code of the reproducer itself, behind any launcher or shell; or minus its signal."""
    if ending.timed_out or ending.passed_on:
        return None
    if ending.signal is not None:
        return -ending.signal
    if not ending.code:
        return ending.code
    # A launcher's words in a test's captured output are about that test alone.
    behind = None if suite.failures else child_status(lines)
    return behind or through_shell(ending.code)


def _without_verdict(status: int, suite: Suite, launch: Launch) -> Result | None:
    """The result of a test run that judged nothing."""
    if suite.failures:
        return None
    if status == _PYTEST_MISUSED and suite.misuse:
        return Result(Outcome.ERROR, reason=f"pytest refused its command line: {suite.misuse}")
    if status in (0, _NO_TESTS) and suite.idle:
        return Result(Outcome.SKIP, reason=suite.idle)
    if status == _NO_TESTS and is_pytest(launch):
        return Result(Outcome.SKIP, reason="pytest collected no test.")
    return None


def _signature(
    ending: Ending, status: int | None, lines: list[Line], suite: Suite, launch: Launch
) -> Signature:
    if ending.out_of_memory and status != 0:
        return Signature("signal", "killed by SIGKILL: the container ran out of memory", "OOMKilled")
    if suite.failures and status is not None and status != -signal.SIGKILL:
        return suite_signature(suite)
    if ending.failing_line is not None:
        return failure_at(lines, ending.failing_line)
    if status is not None:
        return failure_of(lines, status)
    dump = read_crash(lines)
    return Signature(
        "timeout",
        "TIMEOUT: timed out",
        f"time-out: still running at the timeout of {launch.timeout:g} s",
        frames_of(list(dump.calls)) if dump else (),
    )


def _owned(frame: Frame, owner: Callable[[str], str | None]) -> Frame:
    return frame if frame.path.startswith(("/", "<")) else replace(frame, distribution=owner(frame.path))
