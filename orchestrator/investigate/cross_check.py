"""This checks the answers for a suite against the runs that were made for its other failures.

Those runs cost nothing more, and they catch a flaky test that got past its own search by chance.
"""

from collections.abc import Sequence

from orchestrator.investigate.context import Mode
from orchestrator.investigate.inquiry import Inquiry, SearchAnswer, StartAgain
from orchestrator.investigate.trials import Planning, TrialResult
from orchestrator.model.finding import Mark
from orchestrator.model.lock import Move, moves
from orchestrator.model.versions import as_version
from orchestrator.search.narrow import AGREEING_RUNS


def check_for_contradictions(inquiries: Sequence[Inquiry], environments: Sequence[object]) -> None:
    """Start again if any of these checks has both passed and failed in one of these environments."""
    doubtful = [inquiry for inquiry in inquiries if inquiry.contradicts(environments)]
    for inquiry in doubtful:
        if inquiry.mode is not Mode.NOISY:
            inquiry.distrust()
    if doubtful:
        raise StartAgain


def confirm_if_surprising(inquiry: Inquiry, answer: SearchAnswer) -> Planning[None]:
    """Run a boundary twice as often if there is a sign of flakiness.

    One sign is that the check needed the whole suite. The other is that it failed on the boundary's passing side.
    """
    context = inquiry.context
    assert inquiry.symptom
    runs = context.results
    failing = [run.probe.lock.versions for run in runs if run.probe.lock and inquiry.mark(run) is Mark.BAD]
    for good, bad in answer.pairs if inquiry.mode is not Mode.NOISY else ():
        moved = _moves(good, bad)
        too_early = any(
            all(_is_before(versions.get(move.name), move) for move in moved) for versions in failing
        )
        if (moved and too_early) or context.mode(inquiry.symptom.check) is Mode.WHOLE:
            claims = [(good.cell.label, good.cell, Mark.GOOD), (bad.cell.label, bad.cell, Mark.BAD)]
            yield from inquiry.confirm(claims, 2 * AGREEING_RUNS)


def passes_further_on(inquiry: Inquiry, answer: SearchAnswer) -> bool:
    """Return whether the check has passed somewhere beyond its boundary, so that its failure is only a window."""
    if inquiry.mode is Mode.NOISY or len(answer.pairs) != 1 or not (moved := _moves(*answer.pairs[0])):
        return False
    passing = (
        run.probe.lock.versions for run in inquiry.context.results if run.probe.lock and inquiry.passes(run)
    )
    backwards = [Move(move.name, move.after, move.before) for move in moved]
    return any(all(_is_before(versions.get(move.name), move) for move in backwards) for versions in passing)


def _moves(good: TrialResult, bad: TrialResult) -> tuple[Move, ...]:
    return moves(good.probe.lock, bad.probe.lock) if good.probe.lock and bad.probe.lock else ()


def _is_before(value: str | None, move: Move) -> bool:
    version, before, after = (as_version(text or "") for text in (value, move.before, move.after))
    if version and before and after:
        return version <= before if before < after else version >= before
    return value == move.before
