"""How a compared quantity has moved, in words, for the terminal and the site alike."""

from collections.abc import Iterator

from orchestrator.model.phrases import first_few
from orchestrator.model.quantity import Compared, Difference, Parting, ValueShift


def effect_of(difference: Difference) -> str:
    """Say what a release does, as in `changes the result`."""
    if difference.kind in ("values", "text"):
        return f"changes the {difference.noun}"
    more, less = ("slower", "faster") if difference.kind == "time" else ("use more memory", "use less memory")
    return f"makes it {more if difference.rises else less}: {difference.before} -> {difference.after}"


def no_difference(compared: Compared) -> str:
    what = compared.ends.noun if compared.ends else "result"
    return (
        f"No difference: the {what} is the same at both ends{', within the noise' if compared.ends else ''}."
    )


def shift_facts(compared: Compared) -> Iterator[tuple[str, str]]:
    main = compared.main
    if main:
        yield from _sides(main.difference, ("before", main.last_good), ("after", main.first_bad))
        if amount := main.difference.amount:
            yield "size", amount
    elif compared.ends:
        yield from _sides(compared.ends, ("good end", None), ("bad end", None))
    if compared.parting:
        yield "first parts", _parting(compared.parting)
    for shift in compared.shifts:
        if shift != main:
            yield "also shifts", _shift_line(shift, main)
    if compared.ignored:
        yield "left out", f"{first_few(compared.ignored, 4)}   (varying from run to run)"


def _sides(difference: Difference, *sides: tuple[str, str | None]) -> Iterator[tuple[str, str]]:
    for (label, value), text in zip(sides, (difference.before, difference.after), strict=True):
        runs = f"{difference.runs} runs" + (f" of {value}" if value else "")
        first, *more = text.split("\n")
        yield (
            label,
            f"{first}   the median of {runs}" if difference.is_median else f"{first}   in {runs}, all alike",
        )
        yield from (("", line) for line in more)
    if difference.is_median:
        unit = {"time": " s", "memory": " MiB"}.get(difference.kind, "")
        yield "noise", f"{difference.noise:.2g}{unit}   (the standard deviation between runs)"


def _shift_line(shift: ValueShift, main: ValueShift | None) -> str:
    difference = shift.difference
    name = "" if main and main.name == shift.name else f"{shift.name} "
    other = f", through {shift.culprit}" if shift.culprit not in (None, shift.name) else ""
    before, after = (text.partition("\n")[0] for text in (difference.before, difference.after))
    amount = "text only" if difference.kind == "text" else difference.amount
    return f"{name}{shift.last_good} -> {shift.first_bad}{other}   {before}  ->  {after}" + (
        f"   ({amount})" if amount else ""
    )


def _parting(parting: Parting) -> str:
    how = {
        "output": "same input, different output",
        "weights": "its weights already differ",
        "inputs": "its inputs already differ",
    }[parting.how]
    return f"{parting.module or 'the model itself'} ({' -> '.join(parting.classes)})   {how}"
