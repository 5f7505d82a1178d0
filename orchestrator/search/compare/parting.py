"""Find where two runs of a torch model first part, from the agent's summaries of each module's calls."""

import json
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import pairwise
from math import inf, isfinite, isnan, sqrt
from typing import Any, NamedTuple

from orchestrator.model.quantity import Parting

FAR_LESS = 100
"""A distance is rounding if it is small for its dtype, and the largest in the model is this many times more."""
GROWTH = 30
"""A module's inputs agree if its outputs are this many times further apart."""
MARGIN = 5
"""Two sides differ only if they are this many times further apart than two runs of one side."""
_UNCOMPILED = "uncompiled"
"""The agent writes this line when it turns `torch.compile` off."""
_ROUNDING = {"torch.float64": 1e-12, "torch.float16": 2e-2, "torch.bfloat16": 1e-1}
_ROUNDING_OF_FLOAT32 = 1e-5

Summaries = Mapping[str, Mapping[str, Any]]
Source = tuple[str, str]
"""A class's module and its name."""


class Found(NamedTuple):
    parting: Parting
    sources: list[tuple[Source, Source]]
    """The module's old and new class, and then those of its caller."""


def first_parting(before: Sequence[str], after: Sequence[str], *, one_compiler: bool = True) -> Found | None:
    """Return the first call to end whose inputs agree and whose outputs do not.

    Each side has the records of a few runs, which show how much each tensor wobbles. Calls are matched by their
    module's name and their turn, and tensors by their name. Whatever only some runs have is passed over.
    """
    old, new = ([dict(_calls(text)) for text in side] for side in (before, after))
    keys = [key for key in new[0] if all(key in run for run in (*old, *new))]

    def wobble(key: tuple[str, int], part: str) -> float:
        repeats = (pair for side in (old, new) for pair in pairwise(side))
        return MARGIN * max((_distance(a[key][part], b[key][part]) for a, b in repeats), default=0.0)

    distances = {
        key: _distance(old[0][key]["outputs"], new[0][key]["outputs"], of_outputs=True) for key in keys
    }
    distances = {key: distance for key, distance in distances.items() if distance > wobble(key, "outputs")}
    largest = max(distances.values(), default=0.0)
    if not one_compiler and any(_UNCOMPILED in text.splitlines() for text in after):
        largest = inf  # The change may be the compiler's, and what is left without it only rounding.
    given_other_inputs = None
    for key, distance in distances.items():
        a, b = old[0][key], new[0][key]
        dtype = next((output["dtype"] for output in b["outputs"].values()), "")
        rounding = min(largest / FAR_LESS, _ROUNDING.get(dtype, _ROUNDING_OF_FLOAT32))
        if distance <= rounding:
            continue
        inputs, noise = _distance(a["inputs"], b["inputs"]), wobble(key, "inputs")
        if inputs <= min(max(rounding, noise), distance / GROWTH):
            return _found(
                "weights" if _distance(a["weights"], b["weights"]) > distance / GROWTH else "output", a, b
            )
        if inputs <= noise:
            return None  # The change may have been made here, or have come in under the noise.
        if inputs > rounding and len(b["classes"]) == 1:
            return _found("inputs", a, b)
        given_other_inputs = given_other_inputs or _found("inputs", a, b)
    return given_other_inputs


def _calls(text: str) -> Iterator[tuple[tuple[str, int], Any]]:
    turns: Counter[str] = Counter()
    for line in text.splitlines():
        with suppress(ValueError):  # The last line of a process that was killed is cut short.
            call = json.loads(line)
            turns[call["name"]] += 1
            yield (call["name"], turns[call["name"]]), call


def _found(how: Any, a: Any, b: Any) -> Found:
    sources = [(tuple(ours), tuple(theirs)) for ours, theirs in zip(a["classes"], b["classes"], strict=False)]
    return Found(Parting(how, b["name"], tuple(dict.fromkeys(name for _, name in sources[0]))), sources)


def _distance(old: Summaries, new: Summaries, *, of_outputs: bool = False) -> float:
    """Return the largest relative distance between tensors that both sides have.

    A position in a tuple, beyond the first, may mean something else in another release. So may another size.
    """
    names = [name for name in old if name in new and old[name]["size"] == new[name]["size"]]
    if of_outputs and old.keys() != new.keys():
        names = [name for name in names if not name.split(".")[1].isdigit()]
    pairs = [(old[name], new[name]) for name in names]
    firsts = list(zip(old, new, strict=False))[:1]
    if firsts and not (firsts[0][0] in new and firsts[0][1] in old and firsts[0][0] != firsts[0][1]):
        a, b = old[firsts[0][0]], new[firsts[0][1]]
        if a["size"] == b["size"] or firsts[0][0] == firsts[0][1]:
            pairs.append((a, b))
    return max((_between(a, b) for a, b in pairs), default=0.0)


def _between(a: Mapping[str, Any], b: Mapping[str, Any]) -> float:
    if a["size"] != b["size"]:
        return inf
    norm = max((norm for norm in (a["norm"], b["norm"]) if isfinite(norm)), default=0.0)
    typical = norm / sqrt(a["size"] or 1)
    totals = zip([a["norm"], *a["parts"]], [b["norm"], *b["parts"]], strict=True)
    samples = zip(a["samples"], b["samples"], strict=True)
    return max(*(_relative(x, y, norm) for x, y in totals), *(_relative(x, y, typical) for x, y in samples))


def _relative(a: float, b: float, scale: float) -> float:
    if a == b or (isnan(a) and isnan(b)):
        return 0.0
    return abs(a - b) / max(scale, abs(a), abs(b)) if isfinite(a) and isfinite(b) else inf
