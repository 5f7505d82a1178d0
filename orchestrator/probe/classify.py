"""Give a run its outcome, from how it ended, what the agent recorded and what the log says."""

import re
import signal
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import dropwhile, takewhile
from pathlib import Path

from orchestrator.model.normalise import shorten
from orchestrator.model.observation import WHOLE_RUN
from orchestrator.model.outcome import Outcome
from orchestrator.model.probe import Result
from orchestrator.model.recipe import Launch
from orchestrator.model.signature import Frame, Signature, of_tests
from orchestrator.probe.cuda_errors import by_cause, with_checks
from orchestrator.probe.inputs import calls_only_itself
from orchestrator.probe.launchers import hidden_failure, is_pytest, pipe_warning
from orchestrator.probe.logs.checks import tally_log
from orchestrator.probe.logs.cleaning import LogLine, clean
from orchestrator.probe.logs.endings import child_status, crash_signature, read_crash, remarks, through_shell
from orchestrator.probe.logs.exceptions import AGENT, frames_of
from orchestrator.probe.logs.root import failure_at, failure_of, own_lines, read_suite
from orchestrator.probe.logs.suites import Suite, suite_signature
from orchestrator.probe.logs.trouble import child_trouble, trouble
from orchestrator.probe.ranks import Ranks, hang, place_of_hang
from orchestrator.probe.recorded import RecordedTests, exit_frames, uncaught
from orchestrator.probe.records import Records, RunnerRecord

SKIP_CODE = 125
_PYTEST_MISUSED = 4
_NO_TESTS = 5

_RUNNER = re.compile(r"^(?:_pytest|pluggy)/|/python[\d.]+t?/unittest/(?:case|async_case|loader|suite)\.py$")
_IMPORTING = re.compile(r"^<frozen importlib|/python[\d.]+t?/importlib/__init__\.py$")


@dataclass(frozen=True)
class Ending:
    code: int | None = None
    """The exit code, if it exited."""
    signal: int | None = None
    """The signal that killed it, if we did not send it."""
    timed_out: bool = False
    passed_on: bool = False
    """Whether we stopped it because `pass_on` matched."""
    failing_line: str | None = None
    """The first line of output that matched `fail_on_text`. The log may no longer hold it."""
    out_of_memory: bool = False
    """Whether the container engine says so."""
    suspended: bool = False
    """Whether firstbad or the machine slept during the run."""
    full_disk: Path | None = None
    """The disk of this folder, in which the run could write, had no room left at its end."""
    gpu_taken: float | None = None
    """The largest share of one of its GPUs that was still in use after it had failed."""
    shell: str = ""
    """The shell code that the command is or runs, if any."""


def classify(
    ending: Ending,
    log: str,
    launch: Launch,
    owner: Callable[[str], str | None],
    records: Records | None = None,
) -> Result:
    """Return the outcome with its signature or reason, and the checks.

    `owner` names the distribution of a path that is relative to site-packages.
    """
    records = records or Records()
    lines = clean(log)
    tests = RecordedTests(records.runs)
    logged = read_suite(lines)
    suite = tests.suite(logged) if records.runs else logged
    ranks = Ranks(records)
    status = ranks.status(_status(ending, lines, suite if suite.failures else logged))
    crash = read_crash(lines) if ending.shell and status == 0 else None
    hidden = (
        hidden_failure(launch, ending.shell, records, crash.signal if crash else None)
        if status == 0
        else None
    )
    if hidden:
        status = hidden.status
    # A runner that the agent could not enter has its failures only in the log.
    unrecorded = bool(status and logged.failures and not suite.failures and not tests.under_way)
    if unrecorded:
        suite = logged
    result = _without_failure(ending, status, lines, suite, launch)
    failure = None
    if result is None:
        failure = ranks.first_failure(
            _signature(ending, status, lines, suite, launch, records), status, lines
        )
        reason = _host_fault(failure, ending, lines, launch, records)
        signature = with_owners(failure, owner)
        result = Result(Outcome.ERROR, reason=reason) if reason else Result(Outcome.FAIL, signature)
    tally = tests.tally(_crash(ending, status, lines, failure, tests))
    if unrecorded or not records.runs:
        tally.reached = tally.left_out = 0
        tally_log(lines, tally)
    # A runner that has given its report came to every test that it found.
    has_reported = records.runs and all(run.reported for run in records.runs if not run.is_worker)
    is_cut_short = ending.passed_on and ending.failing_line is None and not has_reported
    checks = replace(tally.checks(), passed_on=is_cut_short)
    failed = {name: with_owners(error, owner) for name, error in checks.failed.items()}
    if failed and status == 0 and not result.signature:
        whole = suite_signature(suite) if suite.failures else of_tests(failed)
        warning = f"{launch.case} exits with 0 though a test has failed. That counts as a failure."
        result = Result(Outcome.FAIL, with_owners(whole, owner), warnings=(warning,))
    own_server = calls_only_itself(records)
    troubled = {
        name: why
        for name, error in failed.items()
        if (
            why := trouble(error, launch.expect, ending.gpu_taken, own_server=own_server)
            or _test_child_trouble(name, error, launch, records)
        )
    }
    expect = launch.expect
    is_sought = expect and result.signature and result.signature.matches(expect)
    if (
        troubled
        and result.signature
        and (not is_sought or any(failed[name].matches(expect or "") for name in troubled))
    ):
        result = Result(Outcome.ERROR, reason=next(iter(troubled.values())))
    if hidden:
        result = replace(result, warnings=(hidden.warning,))
    elif result.outcome is Outcome.PASS and status == 0 and (doubt := pipe_warning(launch, records)):
        result = replace(result, warnings=(doubt,))
    named = {name: by_cause(error, log, records.captured.get(name, "")) for name, error in failed.items()}
    result = replace(
        result,
        signature=result.signature and by_cause(result.signature, log),
        checks=replace(checks, failed=failed),
    )
    return with_checks(result, replace(checks, failed=named, troubled=troubled))


def _host_fault(
    failure: Signature, ending: Ending, lines: list[LogLine], launch: Launch, records: Records
) -> str | None:
    """Return a sentence, if the host is to blame for this failure."""
    if sentence := trouble(failure, launch.expect, ending.gpu_taken, own_server=calls_only_itself(records)):
        return sentence
    if ending.suspended:
        return (
            "It failed after the machine or firstbad had been suspended, which breaks timers and connections."
        )
    if ending.full_disk and not (launch.expect and failure.matches(launch.expect)):
        return f"The disk is full: there is no room left in {ending.full_disk}."
    if failure.kind == "tests":
        return None
    said = [line.text for line in own_lines(lines)] + records.captured.get(WHOLE_RUN, "").splitlines()
    return child_trouble(failure, said, launch.expect)


def _test_child_trouble(name: str, error: Signature, launch: Launch, records: Records) -> str | None:
    return child_trouble(error, records.captured.get(name, "").splitlines(), launch.expect)


def _without_failure(
    ending: Ending, status: int | None, lines: list[LogLine], suite: Suite, launch: Launch
) -> Result | None:
    """Return the result, unless the run failed."""
    if ending.passed_on and ending.failing_line is None:
        return Result(Outcome.PASS)
    if status == SKIP_CODE:
        said = remarks(own_lines(lines)) or [line.text for line in own_lines(lines)]
        return Result(Outcome.SKIP, reason=shorten(said[-1]) if said else "The reproducer exited with 125.")
    if ending.failing_line is not None or ending.timed_out:
        return None
    if status is None:
        return Result(Outcome.ERROR, reason="The run ended without an exit code.")
    return _without_verdict(status, suite, launch) or (Result(Outcome.PASS) if status == 0 else None)


def _status(ending: Ending, lines: list[LogLine], suite: Suite) -> int | None:
    """Return the exit code of the reproducer itself, behind any launcher or shell; or minus its signal."""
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
    """Return the result of a test run that judged nothing."""
    if suite.failures:
        return None
    if status == _PYTEST_MISUSED and suite.misuse:
        return Result(Outcome.ERROR, reason=f"pytest refused its command line: {suite.misuse}")
    if status in (0, _NO_TESTS) and suite.idle:
        return Result(Outcome.SKIP, reason=suite.idle, idle=True)
    if status == _NO_TESTS and is_pytest(launch):
        return Result(Outcome.SKIP, reason="pytest collected no test.", idle=True)
    return None


def _signature(
    ending: Ending, status: int | None, lines: list[LogLine], suite: Suite, launch: Launch, records: Records
) -> Signature:
    if ending.out_of_memory and status != 0:
        return Signature("signal", "killed by SIGKILL: the container ran out of memory", "OOMKilled")
    if suite.failures and status is not None and status != -signal.SIGKILL:
        return _after_tests(status, lines, records) or suite_signature(suite)
    if ending.failing_line is not None:
        return failure_at(lines, ending.failing_line)
    if status is not None:
        return _failure(status, lines, records)
    dump = read_crash(lines)
    frames = place_of_hang(records) or (frames_of(list(dump.calls)) if dump else ())
    return hang(f"still running at the timeout of {launch.timeout:g} s", frames)


def _failure(status: int, lines: list[LogLine], records: Records) -> Signature:
    """Return why a run failed if no test has an error."""
    logged = failure_of(lines, status)
    recorded = uncaught(records.exits) if status == 1 else None
    if recorded is None:
        if logged.kind != "exit":
            return logged
        # unittest fails a run for an unexpected success, and lists no error for it.
        if _reported_failures(records):
            return replace(logged, kind="tests")
        return replace(logged, frames=(*exit_frames(records, status), *logged.frames))
    # A log that shows the exception also shows what came of it, and stored marks were made from that.
    headline = recorded.printed.partition("\n")[0]
    shown = bool(logged.frames) and any(headline in line.text for line in lines)
    cut_short = recorded.printed.startswith(f"{logged.printed}\n")
    return logged if (shown and not cut_short) or logged.text == recorded.text else recorded


def _after_tests(status: int, lines: list[LogLine], records: Records) -> Signature | None:
    """Return the failure of a later command, if the run went on after its failing tests."""
    failing = _reported_failures(records)
    if not failing or any(run.rank for run in failing):
        return None
    ended = max(run.last_event for run in failing)
    # A crash with no Python stack is the runner's own, while its interpreter shuts down.
    crash = read_crash(lines, -status) if status < 0 else None
    if (crash and crash.calls) or any(run.under_way and run.last_event > ended for run in records.runs):
        return failure_of(lines, status)
    return uncaught(records.exits, after=ended) if status == 1 else None


def _reported_failures(records: Records) -> list[RunnerRecord]:
    return [
        run
        for run in records.runs
        if run.reported and any(result.outcome == "failed" for result in run.results)
    ]


def _crash(
    ending: Ending, status: int | None, lines: list[LogLine], failure: Signature | None, tests: RecordedTests
) -> Signature | None:
    """Return the error of the checks that took their process down, unless something else stopped them."""
    if not tests.under_way or ending.passed_on or ending.failing_line is not None or status == SKIP_CODE:
        return None
    if failure and failure.kind != "tests":
        return failure
    if failure and all(run.rank for run in tests.under_way):
        return None  # The launcher stops the other ranks once one has failed.
    crash = read_crash(lines)
    return crash_signature(crash) if crash else Signature("exit", "the test runner's process ended")


def with_owners(signature: Signature, owner: Callable[[str], str | None]) -> Signature:
    frames = [frame for frame in signature.frames if AGENT not in frame.path]
    if signature.kind in ("signal", "timeout"):
        # A crash's stack starts at the top of the process, far above the test.
        frames = list(takewhile(lambda frame: not _RUNNER.search(frame.path), frames[::-1]))[::-1] or frames
    frames = list(dropwhile(_leads_in, frames)) or frames
    return replace(signature, frames=tuple(_owned(frame, owner) for frame in frames))


def _leads_in(frame: Frame) -> bool:
    return bool(_RUNNER.search(frame.path) or _IMPORTING.search(frame.path))


def _owned(frame: Frame, owner: Callable[[str], str | None]) -> Frame:
    return frame if frame.path.startswith(("/", "<")) else replace(frame, distribution=owner(frame.path))
