"""Some lines surround a failure without being part of it."""

import re

_NOISE = re.compile(
    r"""
    \w*Warning:\  | ^\s*(?:warnings\.)?warn\( | ^(?i:warning)\b
    | \d%\| | \d(?:it/s|s/it)\b | \?it/s                                   # progress bars
    | ^\[?[IW]\d{3,4}\ \d\d:\d\d | \[(?:INFO|DEBUG|WARNING)\] | ^(?:INFO|DEBUG)\b
    | torch[./]distributed[./](?:elastic|run) | \[launch\.py:\d+ | ^\*{20} | ^Setting\ OMP_NUM_THREADS
    | ^make(?:\[\d+\])?:\  | ^nox\ >\  | ^srun:\  | ^Extension\ modules:
    | ^Exception\ (?:ignored|in\ thread) | ^Error\ in\ atexit | ^Process\ [\w:-]+:$
    """,
    re.VERBOSE,
)
_LOGGED = re.compile(
    r"^\[?(?:\d{4}[-/]\d\d[-/]\d\d[ T_]|\d\d/\d\d/\d{4} |[EF]\d{3,4} )\d\d:\d\d|^\[?(?:ERROR|CRITICAL)[:\] ]"
)


def is_noise(text: str) -> bool:
    """Return whether this is a warning, a progress bar, or a launcher's or the interpreter's own remark."""
    return bool(_NOISE.search(text))


def is_logged(text: str) -> bool:
    """Return whether this starts a logger's record."""
    return bool(_LOGGED.match(text))
