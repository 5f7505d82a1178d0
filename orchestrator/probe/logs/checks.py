"""Read the checks of a run from its log where no agent recorded them, as in a format-1 store."""

from orchestrator.model.checks import Checks
from orchestrator.probe.logs.cleaning import LogLine, by_writer, clean
from orchestrator.probe.logs.pytest_report import tally_pytest
from orchestrator.probe.logs.suites import Tally
from orchestrator.probe.logs.unittest_report import tally_unittest


def checks_in(log: str) -> Checks:
    """Return what pytest or unittest reported, under the names that the agent gives."""
    tally = Tally()
    tally_log(clean(log), tally)
    return tally.checks()


def tally_log(lines: list[LogLine], tally: Tally) -> None:
    for stream in by_writer(lines):
        tally_pytest(stream, tally)
        tally_unittest(stream, tally)
