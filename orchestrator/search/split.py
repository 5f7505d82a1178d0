"""These functions choose where to probe next between a passing and a failing candidate."""

from itertools import pairwise
from math import ceil, log2
from statistics import fmean

from orchestrator.model.finding import Mark
from orchestrator.search.evidence import Line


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
