"""Read and write numbers of bytes and seconds as people do."""

import re

from orchestrator.model.errors import BadInput

KB, MB, GB = 10**3, 10**6, 10**9
MAX_SECONDS = 3650 * 86400
_SECONDS = {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}
_NUMBER = r"\d{1,15}(?:\.\d{1,15})?"
_SPAN = rf"({_NUMBER})\s*(?:(s)(?:ec(?:ond)?s?)?|(m)(?:in(?:ute)?s?)?|(h)(?:r|our)?s?|(d)(?:ays?)?|(w)(?:eeks?)?)\s*"


def read_size(text: str, setting: str) -> int:
    found = re.fullmatch(rf"({_NUMBER})\s*([kmgt])(i?)b?", text.strip().lower())
    if not found:
        raise BadInput(f"{setting} is {text!r}. Give a size with its unit, such as 20GB.")
    base: int = 1024 if found[3] else 1000
    return int(float(found[1]) * base ** ("kmgt".index(found[2]) + 1))


def show_size(size: float) -> str:
    if size >= GB:
        return f"{size / GB:.1f} GB"
    return f"{size / MB:.0f} MB" if size >= MB else f"{size / KB:.0f} kB"


def read_duration(text: str) -> float:
    """Return the seconds in `90`, `10m` or `1h30m`."""
    cleaned = text.strip().lower()
    seconds = 0.0
    if re.fullmatch(_NUMBER, cleaned):
        seconds = float(cleaned)
    elif re.fullmatch(f"(?:{_SPAN})+", cleaned):
        seconds = sum(float(number) * _SECONDS["".join(unit)] for number, *unit in re.findall(_SPAN, cleaned))
    if not seconds:
        raise BadInput(f"{text!r} is not a length of time. Give one such as 90s, 10m, 6h or 7d.")
    if seconds > MAX_SECONDS:
        raise BadInput(f"{text!r} is over the limit of ten years.")
    return seconds
