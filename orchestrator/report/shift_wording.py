"""This puts a change in a compared quantity into words."""

from collections.abc import Iterator
from textwrap import indent

from orchestrator.model.phrases import first_few
from orchestrator.model.quantity import Compared, Difference, Parting, ValueShift
from orchestrator.model.signature import Signature

_NOUNS = {"values": "result", "text": "text of the result", "time": "time", "memory": "peak memory"}


def noun(difference: Difference) -> str:
    return _NOUNS[difference.kind]


def effect(difference: Difference) -> str:
    """Say what a release does, as in `changes the result`."""
    if difference.kind in ("values", "text"):
        return f"changes the {noun(difference)}"
    more, less = ("slower", "faster") if difference.kind == "time" else ("use more memory", "use less memory")
    return f"makes it {more if difference.rises else less}: {difference.before} -> {difference.after}"


def size(difference: Difference) -> str:
    """Return the size of a change in a few characters, or nothing if it is not that of a number."""
    share = difference.size
    if difference.old is None or difference.new is None:
        return ""
    if share is None or difference.old * difference.new < 0 or abs(share) > 1e4:
        return f"{difference.new - difference.old:+.3g}"
    if abs(share) >= 1 and difference.new:
        return f"×{difference.new / difference.old:,.{int(abs(share) < 99)}f}"
    if abs(share) < 1e-4:
        return f"{share:+.1e} relative".replace("e-0", "e-")
    return f"{float(f'{share * 100:.2g}'):+g}%"


def no_difference(compared: Compared) -> str:
    what = noun(compared.ends) if compared.ends else "result"
    return (
        f"No difference: the {what} is the same at both ends{', within the noise' if compared.ends else ''}."
    )


def shift_facts(compared: Compared) -> Iterator[tuple[str, str]]:
    main = compared.main
    if main:
        yield from _sides(main.difference, ("before", main.last_good), ("after", main.first_bad))
        if amount := size(main.difference):
            yield "size", amount
    elif compared.ends:
        yield from _sides(compared.ends, ("good end", None), ("bad end", None))
    if compared.parting:
        yield "first parts", _parting(compared.parting)
    for shift in compared.shifts:
        if shift != main:
            yield "also shifts", _shift(shift, main)
    if compared.ignored:
        yield "left out", f"{first_few(compared.ignored, 4)}   (varying from run to run)"


def _sides(difference: Difference, *sides: tuple[str, str | None]) -> Iterator[tuple[str, str]]:
    for (label, value), text in zip(sides, (difference.before, difference.after), strict=True):
        runs = f"{difference.runs} runs" + (f" of {value}" if value else "")
        first, *more = text.split("\n")
        yield (
            label,
            f"{first}   the median of {runs}"
            if _is_median(difference)
            else f"{first}   in {runs}, all alike",
        )
        yield from (("", line) for line in more)
    if _is_median(difference):
        unit = {"time": " s", "memory": " MiB"}.get(difference.kind, "")
        yield "noise", f"{difference.noise:.2g}{unit}   (the standard deviation between runs)"


def _shift(shift: ValueShift, main: ValueShift | None) -> str:
    difference = shift.difference
    name = "" if main and main.name == shift.name else f"{shift.name} "
    other = f", through {shift.culprit}" if shift.culprit not in (None, shift.name) else ""
    before, after = (text.partition("\n")[0] for text in (difference.before, difference.after))
    amount = "text only" if difference.kind == "text" else size(difference)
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


def drift_signature(difference: Difference, baseline: str) -> Signature:
    """Return the failure of a cell that differs from its baseline. A noisy number stays out of its identity."""
    amount, after = size(difference), difference.after.partition("\n")[0]
    if _is_median(difference):
        direction = "higher" if difference.rises else "lower"
        text = f"The {noun(difference)} is {direction} than the baseline's"
    elif amount:
        text = f"{difference.name or 'The result'} differs from the baseline's ({amount})"
    else:
        text = f"The {noun(difference)} differs from the baseline's: {after}"
    printed = f"{text}\nWith {baseline}:\n{indent(difference.before, '  ')}\nHere:\n{indent(difference.after, '  ')}"
    return Signature("drift", text, printed, size=amount.removesuffix(" relative") or difference.kind)


def _is_median(difference: Difference) -> bool:
    return bool(difference.noise) or difference.kind in ("time", "memory")
