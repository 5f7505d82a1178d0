"""Choose where to probe, close in on the boundary of one line, and confirm it."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from math import ceil, log2
from statistics import fmean

from orchestrator.model.finding import Mark
from orchestrator.model.outcome import Outcome
from orchestrator.model.trial import Phase
from orchestrator.search.evidence import Line, Want
from orchestrator.search.plan import Ask, Problem, Reason
from orchestrator.search.repeats import AGREEING_RUNS, PROOF, SPARE_RUNS, numbered

MOST_WITHOUT_A_PASS = 20
"""With no good end, a search gives up once it has tried this many candidates and none has passed."""


@dataclass(frozen=True)
class Patience:
    """How many unknowns in a row end a search, once it has found where they start and stop."""

    boundary: int
    hunt: int
    """The limit while nothing has passed yet."""


BRIEF = Patience(boundary=6, hunt=6)
FULL = Patience(boundary=48, hunt=16)


@dataclass(frozen=True)
class Boundary:
    """The nearest places that pass and fail."""

    good: int
    bad: int
    confidence: float | None = None


@dataclass(frozen=True)
class Impasse:
    reason: Reason
    confidence: float | None = None


def settle(
    line: Line,
    problem: Problem,
    patience: Patience,
    noisy: bool,
    hint: range = range(0),
    turns: Sequence[Mark] = PROOF,
) -> Want | Boundary | Impasse:
    """Find the boundary nearest to the failing end. Indices in `hint` are tried first."""
    if noisy or line.contradicted:
        # Deferred, because it imports numpy and most searches never need it.
        from orchestrator.search.noisy import weigh

        return weigh(line, problem, patience)

    low = max(line.places(Mark.GOOD), default=-1)
    high = min(place for place in line.places(Mark.BAD) if place > low)
    unknown = [place for place in line.marks if low < place < high]
    fenced = low + 1 in line.marks and high - 1 in line.marks
    tired = fenced and len(unknown) >= (patience.boundary if low >= 0 else patience.hunt)
    slots = problem.slots
    if low < 0 and problem.good is None:
        # More than two at a time would spend the budget before the search has closed in.
        slots = min(slots, 2, MOST_WITHOUT_A_PASS - len(line.marks))
    if len(unknown) < high - low - 1 and not tired and slots > 0:
        return _narrow(line, low, high, slots, hint)
    if low < 0:
        return Impasse(Reason.ERROR if any(map(line.errored, unknown)) else Reason.NONE_PASSES)
    return _second_look(line, low, high) or _confirm(line, low, high, turns)


def _narrow(line: Line, low: int, high: int, slots: int, hint: range) -> Want:
    hinted = [line.indices.index(index) for index in hint if index in line.indices[low + 1 : high]]
    places = split(line, min(hinted) - 1, max(hinted) + 1, slots) if hinted else []
    if not places and high - low > 2 and (guess := try_the_guess(line, low, high, slots)):
        return guess
    places = places or as_without_a_guess(line, low, high, slots) or split(line, low, high, slots)

    def then() -> tuple[Ask, ...]:
        parts = pairwise([low, *sorted(places), high])
        return line.first_runs(place for part in parts for place in split(line, *part, 1, ahead=1))

    steps = rounds(high - low, slots) + 1
    return Want(Phase.NARROW, line.first_runs(places), steps, lambda ask: line.holds(ask, low, high), then)


def try_the_guess(line: Line, low: int, high: int, slots: int) -> Want | None:
    """Ask for the guessed pair, for as long as every run agrees with it."""
    pair = line.guessed()
    if not pair or not low <= pair[0] < pair[1] <= high or Mark.UNKNOWN in map(line.marks.get, pair):
        return None
    asks = line.first_runs(place for place in pair if place not in line.marks)
    if not asks:
        return None
    return Want(Phase.NARROW, asks[:slots], 2, lambda ask: line.holds(ask, low, high), lambda: asks[slots:])


def _second_look(line: Line, low: int, high: int) -> Want | None:
    """Repeat the failures near a boundary that a flake or an outage would explain."""
    # A failure before the pass is an earlier window if it repeats, and a flake if it does not.
    for place in [place for place in line.places(Mark.BAD) if place < low][-1:]:
        if (missing := AGREEING_RUNS - len(line.runs(place))) > 0:
            return Want(Phase.CONFIRM, line.more(place, missing), 2)
    others = [
        place for place in line.marks if low < place < high and line.runs(place)[0].outcome is Outcome.FAIL
    ]
    for place in (*others[:1], *others[-1:]):
        if len(line.runs(place)) == 1:
            return Want(Phase.NARROW, line.more(place), 2)
    return None


def _confirm(line: Line, low: int, high: int, turns: Sequence[Mark]) -> Want | Boundary | Impasse:
    order = {turn: position for position, turn in enumerate(numbered(turns))}
    asks: dict[Ask, int] = {}
    for place, side in ((high, Mark.BAD), (low, Mark.GOOD)):
        if (missing := 1 + turns.count(side) - line.count(place, side)) <= 0:
            continue
        if line.count(place, Mark.UNKNOWN) >= SPARE_RUNS + line.count(place, side):
            return Impasse(Reason.ERROR if line.errored(place) else Reason.UNCONFIRMED)
        asks |= {ask: order.get((side, ask.repeat), len(order)) for ask in line.more(place, missing)}
    return Want(Phase.CONFIRM, tuple(sorted(asks, key=asks.__getitem__)), 1) if asks else Boundary(low, high)


def rounds(width: int, slots: int) -> int:
    """Return how many rounds bring two places this far apart side by side."""
    needed = 0
    while (slots + 1) ** needed < width:
        needed += 1
    return needed


def split(line: Line, low: int, high: int, slots: int, ahead: int = 0) -> list[int]:
    """Return up to `slots` untried places between two, supposing that `ahead` more probes have been spent."""
    fences = [low, *(place for place in line.marks if low < place < high), high]
    pieces = [(start, end) for start, end in pairwise(fences) if end - start > 1]
    # What lies between two unknowns is most likely unknown too, so it waits for the rest.
    outer = [(start, end) for start, end in pieces if start == low or end == high]
    shares = _share(outer, slots)
    shares |= _share([piece for piece in pieces if piece not in outer], slots - sum(shares.values()))

    allowed = rounds(high - low, slots)
    if slots == 1:
        spent = sum(0 < place < line.last for place in line.marks) + ahead
        allowed = max(allowed, rounds(len(line.indices), 1) - spent)
    widest = (slots + 1) ** max(allowed - 1, 0)
    return [place for piece, share in shares.items() for place in _cut(line, *piece, share, widest)]


def as_without_a_guess(line: Line, low: int, high: int, slots: int) -> list[int]:
    """After a wrong guess, return the places that a plain search would come to, less those that are now known.

    So the guess costs no more than its own two runs, wherever the boundary is.
    """
    inner = range(low + 1, high)
    guessed = line.evidence.guesses.get((line.policy, line.indices))
    if not guessed or not line.count(0, Mark.GOOD) or any(place in line.marks for place in inner):
        return []
    if len(set(map(line.price, inner))) > 1:
        return []  # Some are big downloads, and it matters more to avoid those.
    start, end = 0, line.last
    while True:
        share = min(slots, end - start - 1)
        cuts = _cut(line, start, end, share, 0, evenly=True)
        if places := [place for place in cuts if place in inner]:
            return places
        start = max(place for place in (start, *cuts) if place <= low)
        end = min(place for place in (*cuts, end) if place >= high)


def _share(pieces: list[tuple[int, int]], slots: int) -> dict[tuple[int, int], int]:
    """Give each slot to the piece whose parts are then the widest."""
    shares = dict.fromkeys(pieces, 0)
    for _ in range(slots):
        roomy = [(start, end) for (start, end), share in shares.items() if share < end - start - 1]
        if not roomy:
            break
        shares[max(roomy, key=lambda piece: (piece[1] - piece[0]) / (shares[piece] + 1))] += 1
    return {piece: share for piece, share in shares.items() if share}


def _cut(line: Line, start: int, end: int, cuts: int, widest: int, *, evenly: bool = False) -> list[int]:
    """Cut evenly, and move each cut to a cheaper candidate if that leaves no part wider than `widest`."""
    if evenly or line.evidence.cost is None:
        return [start + (end - start) * cut // (cuts + 1) for cut in range(1, cuts + 1)]
    prices = {place: line.price(place) for place in range(start + 1, end)}
    usual = fmean(prices.values())
    widest = max(widest, ceil((end - start) / (cuts + 1)))
    places = []
    for after in reversed(range(cuts)):
        earliest = max(start + 1, end - widest * (after + 1))
        latest = min(start + widest, end - after - 1)
        expected = {
            place: prices[place] + usual * _probes_left(place - start, end - place, after + 1)
            for place in range(earliest, latest + 1)
        }
        start = min(expected, key=expected.__getitem__)
        places.append(start)
    return places


def _probes_left(before: int, after: int, parts_after: int) -> float:
    """Return the mean number of halvings that remain, when what comes after a cut is cut evenly too."""
    return (before * log2(before) + after * log2(after / parts_after)) / (before + after)
