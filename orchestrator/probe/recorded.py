"""Turn the agent's records into checks, suites, and the exception that ended a run."""

from collections import defaultdict, deque
from collections.abc import Sequence
from functools import cache

from orchestrator.model.signature import Frame, Signature
from orchestrator.probe.logs.cleaning import LogLine, clean
from orchestrator.probe.logs.exceptions import ECHO, Raised, signature_of
from orchestrator.probe.logs.pytest_report import chain_of, paired, summary_entry
from orchestrator.probe.logs.root import fatal_traceback
from orchestrator.probe.logs.suites import FailedTest, Suite, Tally, error_of, folders_of, packages_of
from orchestrator.probe.logs.unittest_report import chain_in
from orchestrator.probe.records import ExitRecord, Recorded, Records, RunnerRecord


class RecordedTests:
    def __init__(self, runs: Sequence[RunnerRecord]) -> None:
        self.runs = runs
        # Thousands of tests often fail with one text, as when a fixture breaks.
        self._lines = cache(clean)
        self._error = cache(self._read_error)
        self._has_own_failure = any(
            result.outcome == "failed" and not ECHO.search(result.text)
            for run in runs
            if run.rank
            for result in run.results
        )

    @property
    def under_way(self) -> list[RunnerRecord]:
        """Return the runs that ended within a check."""
        return [run for run in self.runs if run.under_way]

    def suite(self, logged: Suite) -> Suite:
        """Return what the log would show at its fullest. `logged` is what it does show."""
        failed: dict[str, list[Recorded]] = {"pytest": [], "unittest": []}
        # A launcher may end the rank that has failed before it gets to report.
        for run in (run for run in self.runs if (run.reported or run.rank) and not run.is_worker):
            own = (result for result in run.results if not self._is_echo(run, result))
            failed[run.runner] += [result for result in own if result.outcome == "failed"]
        failures = self._pytest_failures(failed["pytest"]) or [
            FailedTest(result.title, chain_in(self._lines(result.text)))
            for result in failed["unittest"]
            if result.title
        ]
        reached, left_out = self._counts()
        return Suite(tuple(failures), self._idle(logged), logged.misuse, reached, left_out)

    def tally(self, crash: Signature | None) -> Tally:
        """Gather every result. The checks that were under way fail with `crash`, or are absent without one."""
        tally = Tally(names_passes=all(run.names_passes for run in self.runs))
        tally.reached, tally.left_out = self._counts()
        results = [(run, result) for run in self.runs for result in run.results]
        # Which rank is first to fail is a race, so the lowest speaks for all.
        results.sort(key=lambda pair: (len(pair[0].rank), pair[0].rank, pair[1].time))
        for run, result in results:
            if self._is_echo(run, result):
                tally.unproven.add(result.name)
            else:
                self._count(tally, run.runner, result, crash)
        for run in self.under_way:
            name, kind = list(run.under_way.items())[-1]
            if kind == "group":
                tally.groups.add(name)
            if crash and name not in tally.crashed:
                tally.fail(name, crash)
                tally.crashed.add(name)
            tally.unproven.add(name)
        has_echo = any(self._is_echo(run, result) for run, result in results)
        tally.stopped_early = has_echo or any(map(self._stopped_early, self.runs))
        return tally

    def _is_echo(self, run: RunnerRecord, result: Recorded) -> bool:
        """Return whether a test failed in one rank only because one had failed in another."""
        return bool(run.rank and self._has_own_failure and ECHO.search(result.text))

    def _count(self, tally: Tally, runner: str, result: Recorded, crash: Signature | None) -> None:
        if result.kind == "group":
            tally.groups.add(result.name)
        if result.outcome == "passed":
            tally.passed.add(result.name)
            if result.kind == "group" and runner == "pytest":
                tally.loaded(folders_of(result.name))
            elif result.kind == "group" and not result.name.endswith(("Class", "Module")):
                tally.loaded(packages_of(result.name))
        elif result.outcome != "failed":
            tally.skipped.add(result.name)
        elif result.kind == "crash":
            tally.fail(result.name, crash or error_of([]))
            tally.crashed.add(result.name)
        elif result.kind != "echo":
            entry = summary_entry(result.summary) if result.title else ("", result.summary)
            message = entry[1] if entry else result.summary.partition(" - ")[2]
            tally.fail(result.name, self._error(runner, result.text, message))
            tally.unproven.add(result.parent)

    def _read_error(self, runner: str, text: str, message: str) -> Signature:
        if runner == "pytest":
            return error_of(chain_of(self._lines(text), message))
        return error_of(chain_in(self._lines(text)) or ([Raised("Failed", [message])] if message else []))

    def _pytest_failures(self, failed: list[Recorded]) -> list[FailedTest]:
        sections: dict[str, deque[list[LogLine]]] = defaultdict(deque)
        summary = []
        # pytest lists errors before failures.
        for result in sorted(
            failed, key=lambda result: (not result.summary.startswith("ERROR"), result.time)
        ):
            sections[result.title].append(self._lines(result.text))
            summary.append(result.summary)
        return paired(sections, summary)

    def _counts(self) -> tuple[int, int]:
        outcomes = {
            (result.name, result.outcome)
            for run in self.runs
            for result in run.results
            if result.kind != "echo" and (result.kind != "group" or result.outcome != "passed")
        }
        left_out = sum(outcome in ("skipped", "xfailed") for _, outcome in outcomes)
        return len({name for name, _ in outcomes}), left_out

    def _idle(self, logged: Suite) -> str:
        results = [result for run in self.runs for result in run.results]
        if any(result.outcome != "skipped" and result.kind != "group" for result in results):
            return ""
        if logged.idle or not any(result.outcome == "skipped" for result in results):
            return logged.idle
        return f"{self.runs[0].runner} ran no test."

    def _stopped_early(self, run: RunnerRecord) -> bool:
        if not run.gave_up or run.left_unseen:
            return run.gave_up
        workers = [run for run in self.runs if run.is_worker]
        if run.is_worker or run.planned or not workers:
            return not run.is_worker and run.started < run.planned
        return sum(worker.started for worker in workers) < max(worker.planned for worker in workers)


def uncaught(exits: Sequence[ExitRecord], after: float = 0.0) -> Signature | None:
    """Return the exception that ended the run, among the processes that started after this time.

    A launcher's exception and a lost connection only tell of another process's death, and are passed over.
    """
    fatal = [
        (record, traceback)
        for record in exits
        if record.started > after and (traceback := fatal_traceback(clean(record.traceback)))
    ]
    if not fatal:
        return None
    # Of several ranks the lowest speaks, since which is first to fail is a race. Else the last process does.
    last, traceback = min(reversed(fatal), key=lambda pair: (len(pair[0].rank), pair[0].rank))
    if any(_survived(last, other) for other in exits):
        return None
    # Unlike a log, the record has no other output. So all that follows is the message, however it looks.
    rest = [line.text for line in clean(last.traceback) if line.number > traceback.last]
    if traceback.chain[-1].message and not traceback.chain[-1].in_group:
        traceback.chain[-1].message += rest
    return signature_of(traceback.chain)


def exit_frames(records: Records, code: int) -> tuple[Frame, ...]:
    """Return the stacks from which the run exited with this code: a parent's, and then its children's."""
    calls = [call for call in records.exit_calls if call.code == code]
    if not calls:
        last = max((record.started for record in records.exits), default=0.0)
        calls = [call for call in records.exit_calls if call.code is None and call.time > last][-1:]
    # A launcher stops the other ranks once one has exited, so which of them get that far is a race.
    ranks = sorted((call for call in calls if call.rank), key=lambda call: (len(call.rank), call.rank))
    stacks = dict.fromkeys(call.frames for call in ranks[:1] or reversed(calls))
    return tuple(frame for stack in stacks for frame in stack)


def _survived(died: ExitRecord, other: ExitRecord) -> bool:
    """Return whether a parent or a later command went on after this exception, and ended in its own way."""
    if other.traceback or other.ended <= died.ended or (other.rank and died.rank):
        return False
    return not died.started < other.started < died.ended
