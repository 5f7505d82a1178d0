"""Errors that a run prints without failing, such as those of a finaliser, a thread or an `atexit` handler."""

import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass

from orchestrator.model.events import Note
from orchestrator.model.outcome import Outcome
from orchestrator.model.signature import Signature
from orchestrator.model.trial import TrialResult
from orchestrator.probe.logs.root import printed_errors
from orchestrator.questions.core.messages import Message
from orchestrator.store.store import Store

MOST_WORDS = 12
_VARIES = re.compile(r"[\d/<>*$]")


@dataclass(frozen=True)
class PrintedError:
    error: Signature
    pattern: str
    """A `fail_on_text` for it."""
    is_the_failure: bool
    """Whether it is a script's, and the good side was seen without it or `expect` describes it."""

    def note(self, message: Message, side: str = "") -> Note:
        return message(side=side, error=self.error.text.rstrip("."), pattern=shlex.quote(self.pattern))


def new_error(store: Store, good: Sequence[TrialResult], bad: TrialResult) -> PrintedError | None:
    """Return an error that a passing run printed with its traceback, and that none of the good runs did."""
    if bad.probe.outcome is not Outcome.PASS or not (errors := printed_errors(store.log(bad.probe.id))):
        return None
    logs = [store.log(run.probe.id) for run in good if run.probe.outcome is Outcome.PASS]
    old, expect = {error.text for log in logs for error in printed_errors(log)}, bad.cell.case.expect
    new = [error for error in errors if error.text not in old]
    expected = [error for error in new if expect and error.matches(expect)]
    if not (error := next(iter(expected or new), None)):
        return None
    pattern = _pattern(error)
    is_meant = bool(expected if expect else logs) and not bad.observation.ran_tests
    return PrintedError(error, pattern, is_meant and not any(re.search(pattern, log) for log in logs))


def _pattern(error: Signature) -> str:
    """Match the start of the root error's line. Numbers, addresses and paths may differ from run to run."""
    lines, name = error.printed.splitlines() or [error.text], error.text.partition(":")[0]
    line = next((line for line in lines if line.partition(":")[0].endswith(name)), lines[0])
    first, *words = line.partition(". Did you mean")[0].split(" ")[:MOST_WORDS]
    return " ".join(
        [first, *(r"\S+" if _VARIES.search(word) else re.sub(r"\W", ".", word) for word in words)]
    )
