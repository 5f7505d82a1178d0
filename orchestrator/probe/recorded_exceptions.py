"""The agent's records of uncaught exceptions say which one ended a run, where they leave no doubt."""

from collections.abc import Sequence

from orchestrator.model.signature import Signature
from orchestrator.probe.logs.chains import signature_of
from orchestrator.probe.logs.cleaning import clean
from orchestrator.probe.logs.root import fatal_traceback
from orchestrator.probe.records import ExitRecord


def uncaught(exits: Sequence[ExitRecord], after: float = 0.0) -> Signature | None:
    """Return the exception that ended the run, among the processes that started after this time.

    A launcher's exception and a lost connection only tell of another process's death, and are passed over.
    """
    fatal = [
        (one, traceback)
        for one in exits
        if one.started > after and (traceback := fatal_traceback(clean(one.traceback)))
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


def _survived(died: ExitRecord, other: ExitRecord) -> bool:
    """Return whether a parent or a later command went on after this exception, and ended in its own way."""
    if other.traceback or other.ended <= died.ended or (other.rank and died.rank):
        return False
    return not died.started < other.started < died.ended
