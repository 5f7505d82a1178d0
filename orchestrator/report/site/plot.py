"""Lay out the plot of a compared number against the versions that ran."""

from dataclasses import dataclass
from math import ceil, floor, log10
from statistics import median

from orchestrator.model.finding import Finding
from orchestrator.model.phrases import abbreviated

BAND = 2
"""The band reaches this many standard deviations to each side of the level before the shift."""
MOST_LABELS = 5
_UNITS = {"time": "seconds", "memory": "MiB"}


@dataclass(frozen=True)
class Column:
    """Places are in per cent of the plot's width and height, from the top left."""

    value: str
    x: float
    runs: tuple[float, ...]
    middle: float
    amount: str
    """The number, with its unit."""
    is_after: bool
    is_labelled: bool


@dataclass(frozen=True)
class Plot:
    title: str
    columns: tuple[Column, ...]
    ticks: tuple[tuple[float, str], ...]
    band: tuple[float, float] | None
    """Its top and its height. There is none if the runs of one version are all alike."""
    edges: tuple[float, ...]
    """Each shift has a line."""


def plot(finding: Finding) -> Plot | None:
    compared = finding.compared
    about = compared and (compared.main.difference if compared.main else compared.ends)
    if not compared or not about or about.old is None or len(compared.points) < 2:
        return None
    points = compared.points[:: -1 if finding.first_fixed and not finding.first_bad else 1]
    band = about.old - BAND * about.noise, about.old + BAND * about.noise
    numbers = [*band, *(number for _, runs in points for number in runs)]
    margin = (max(numbers) - min(numbers)) / 12 or abs(about.old) / 10 or 1
    low, high = min(numbers) - margin, max(numbers) + margin

    def height(number: float) -> float:
        return round(100 * (high - number) / (high - low), 2)

    places = {value: round(100 * (at + 0.5) / len(points), 2) for at, (value, _) in enumerate(points)}
    labelled = _labelled(places, finding.first_bad or finding.first_fixed)
    order = [value for value, _ in compared.points]
    after = (
        order[order.index(compared.main.first_bad) :]
        if compared.main and compared.main.first_bad in order
        else []
    )
    unit = f" {_UNITS[about.kind]}" if about.kind in _UNITS else ""
    unit += ", the median" if about.noise else ""
    columns = tuple(
        Column(
            abbreviated(value),
            places[value],
            tuple(map(height, dict.fromkeys(runs))),
            height(median(runs)),
            f"{median(runs):.{4 if about.noise else 12}g}{unit}",
            value in after,
            value in labelled,
        )
        for value, runs in points
    )
    edges = tuple(
        (places[shift.last_good] + places[shift.first_bad]) / 2
        for shift in compared.shifts
        if shift.last_good in places and shift.first_bad in places and shift.difference.kind != "text"
    )
    title = _UNITS.get(about.kind) or about.name or "the number"
    shown = (height(band[1]), height(band[0]) - height(band[1])) if about.noise else None
    return Plot(title, columns, tuple((height(at), text) for at, text in _ticks(low, high)), shown, edges)


def _labelled(places: dict[str, float], first: str | None) -> set[str]:
    """Choose the versions to name, far enough apart to be read on a phone."""
    chosen: list[str] = []
    for value in (first, next(iter(places)), next(reversed(places)), *places):
        if value in places and all(
            abs(places[value] - places[other]) >= 100 / MOST_LABELS for other in chosen
        ):
            chosen.append(value)
    return set(chosen)


def _ticks(low: float, high: float) -> list[tuple[float, str]]:
    power = floor(log10((high - low) / 3))
    step = max(factor * 10.0**power for factor in (1, 2, 5) if factor * 10.0**power <= (high - low) / 3)
    numbers = [step * count for count in range(ceil(low / step), floor(high / step) + 1)]
    return [
        (number, f"{number:,.{max(-power, 0)}f}" if -10 < power < 6 else f"{number:.10g}")
        for number in numbers
    ]
