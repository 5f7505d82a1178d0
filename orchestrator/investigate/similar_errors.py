"""Two errors look alike. Does the library's source show one failure that was changed, or two that both exist?"""

import ast
import glob
import re
from collections.abc import Iterable, Iterator
from itertools import combinations

from orchestrator.investigate.context import Context
from orchestrator.investigate.trials import TrialResult
from orchestrator.investigate.what_changed import EVERYWHERE, parsed
from orchestrator.model.failure_identity import (
    Likeness,
    identity,
    likeness,
    only_adds_words,
    own_places,
    says_the_same,
)
from orchestrator.model.observation import Comparisons
from orchestrator.model.signature import Frame, Signature

Seen = tuple[Signature, TrialResult]


def compare_errors(
    context: Context, check: str, results: Iterable[TrialResult], neighbours: Iterable[Iterable[TrialResult]]
) -> Comparisons:
    """Settle the doubtful pairs among the errors that one check had in these runs.

    Two wordings are joined only if one release has the first and the next has the second, as `neighbours` show.
    """
    found: dict[frozenset[object], bool] = {}
    for runs, adjacent in [(results, False), *((pair, True) for pair in neighbours)]:
        errors = {
            identity(error): (error, run) for run in runs if (error := run.observation.failures.get(check))
        }
        for one, other in combinations(errors.values(), 2):
            if likeness(one[0], other[0]) in (Likeness.SAME, Likeness.DIFFERENT):
                continue
            if says_the_same(one[0], other[0]):
                same = None if adjacent else _was_moved(context, one, other)
            else:
                same = _was_reworded(context, one, other) if adjacent else None
            if same is not None:
                found[frozenset([identity(one[0]), identity(other[0])])] = same
    return found


def _was_moved(context: Context, one: Seen, other: Seen) -> bool | None:
    """Return whether one place took the other's over, as opposed to both being there in one release."""
    present = []
    for (error, _), (other_error, other_run) in ((one, other), (other, one)):
        frames = own_places(error, other_error)
        files = _read(context, other_run, frames)
        if not files:
            return None
        present.append(any(_defines(files.get(frame.path), frame.function) for frame in frames))
    # A library often reroutes the calls to a check, and keeps the old caller for other work.
    one_raiser = one[0].frames[-1].function == other[0].frames[-1].function != "<module>"
    return not (all(present) if one_raiser else any(present))


def _was_reworded(context: Context, one: Seen, other: Seen) -> bool:
    """Return whether the words that set each message apart are only in the source of its own release."""
    messages = [" ".join(error.printed.split()) for error, _ in (one, other)]
    texts = [
        set(_texts(_read(context, run, error.frames[-1:]).get(error.frames[-1].path, "")))
        for error, run in (one, other)
    ]
    ours, theirs = (
        {text for text in texts[side] if text in messages[side] and text not in messages[1 - side]}
        for side in (0, 1)
    )
    if ours or theirs:
        return not (ours & texts[1] or theirs & texts[0])
    if any(text in messages[0] for text in texts[0] & texts[1]):
        return False  # One template was filled in with other values.
    return only_adds_words(one[0], other[0])  # The message comes from compiled code.


def _read(context: Context, run: TrialResult, frames: Iterable[Frame]) -> dict[str, str]:
    paths = sorted({glob.escape(frame.path) for frame in frames if frame.distribution})
    return context.read(run.probe, [*paths, EVERYWHERE]) if paths else {}


def _defines(source: str | None, function: str) -> bool:
    if source is None or function.startswith("<"):
        return source is not None
    return bool(re.search(rf"\b(?:def|class) {re.escape(function)}\b", source))


def _texts(source: str) -> Iterator[str]:
    """Yield the strings of several words in a file, each piece of a template apart."""
    for node in ast.walk(parsed(source)):
        if isinstance(node, ast.Constant) and isinstance(node.value, str):
            pieces = (piece.split() for piece in re.split(r"\{[^{}]*\}|%(?:\(\w+\))?[\d.]*[a-z]", node.value))
            yield from (" ".join(words) for words in pieces if len(words) > 1)
