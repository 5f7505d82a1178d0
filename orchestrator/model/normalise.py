"""Take out of a message what varies between runs and releases, such as the place of a probe's folder.

Whole numbers, names and quoted text stay: they are what tells one shape, attribute or dtype from another.
"""

import re
from collections.abc import Callable
from functools import lru_cache

from orchestrator.model.plain import digest

_READ = 2000
_SHOWN = 300

_RELEASE = r"(?:\.?(?:a|b|rc|dev|post)\d+){0,3}(?:\+[a-z0-9]+(?:\.[a-z0-9]+)*)?"

_INSTALLED = re.compile(r".*/(?:site|dist)-packages/")
_WORK = re.compile(r".*/firstbad-probe-[^/]+/work(?:/|$)")
_HOME = re.compile(r".*/firstbad-probe-[^/]+/home(?=/|$)")
_TEMP = re.compile(r"(?:.*/firstbad-probe-[^/]+/tmp|/tmp|/var/tmp|/dev/shm)(?:/|$)")
_STANDARD = re.compile(r".*/lib(?:64)?/python\d\.\d+t?/")
_SYSTEM = re.compile(r"/(?:home|root|usr|opt|var|private|Users|mnt|proc|run|scratch|workspace)/")


def frame_path(path: str) -> str:
    """Return the path relative to site-packages or to the working folder, if it lies in one of them."""
    found = _INSTALLED.match(path) or _WORK.match(path)
    return (path[found.end() :] if found else path).removeprefix("./")


def is_installed(path: str) -> bool:
    return bool(_INSTALLED.match(path))


def is_own(path: str) -> bool:
    """Return whether this is the reproducer's code, which stays the same while the versions change."""
    return not (is_installed(path) or _STANDARD.match(path) or path.startswith("<frozen"))


def is_in_work(path: str) -> bool:
    return is_own(path) and (bool(_WORK.match(path)) or not path.startswith(("/", "<")))


def stable_path(path: str) -> str:
    """Return what a message may keep of an absolute path. Routes such as /v1/users are left alone."""
    if found := _INSTALLED.match(path) or _WORK.match(path) or _STANDARD.match(path):
        return path[found.end() :] or "."
    if found := _HOME.match(path):
        return "~" + path[found.end() :]
    name = path.rstrip("/").rpartition("/")[2]
    if found := _TEMP.match(path):
        # The first name under a temporary folder is the random one.
        if "/" in path[found.end() :].rstrip("/"):
            return f"<tmp>/{name}"
        return "<tmp>" + ("." + name.rpartition(".")[2] if "." in name else "")
    if _SYSTEM.match(path) or ("." in name and path.count("/") > 1):
        return f"<path>/{name}"
    return path


def _float(found: re.Match[str]) -> str:
    """Short numbers were typed by someone; long ones were computed, and their digits wobble."""
    return "<float>" if len(found[1].replace(".", "").lstrip("0")) > 3 else found[0]


def _sorted_set(found: re.Match[str]) -> str:
    return "{" + ", ".join(sorted(found[1].split(", "))) + "}"


_RULES: tuple[tuple[str, str | Callable[[re.Match[str]], str]], ...] = (
    (r"\s+", " "),
    # Advice that comes and goes with the version of Python or of a library.
    (r"[.,;]? \(?(?:[Dd]id you mean|Did you forget to import|Maybe you meant|Perhaps you forgot)\b.*", ""),
    (r" \((?:consider renaming|most likely due to a circular import)[^()]*\)", ""),
    (r"(cannot import name '\w+' from (?:partially initialized module )?'[\w.]+') \([^()]*\)", r"\1"),
    (r"(?<![\w.<>])(?:[\w<>]+\.)+([\w<>]+\(\) (?:got|missing|takes) )", r"\1"),
    (
        r"cannot access local variable ('\w+') where it is not associated with a value",
        r"local variable \1 referenced before assignment",
    ),
    # Places.
    (r"(?<![\w/.:~<>)\]}-])(?:file://)?/[\w.@+~=-][\w./@+~=-]*(?<!\.)", lambda found: stable_path(found[0])),
    (r"\.(?:cpython-\d+\w*-[\w-]+|abi3)\.so\b", ".so"),
    (r"\b(https?://[^\s?'\"]{1,300})\?[^\s'\")]+", r"\1"),
    (r"\btmp(?=[a-z_]{0,7}\d)[a-z0-9_]{8}\b", "<tmp>"),
    (r"(\.(?:py|pyx|pxi|c|cc|cpp|cu|cuh|h|hpp|rs)\"?):\d+(?::\d+)?", r"\1"),
    (r"\b(line|lineno)([ =:]+)\d+", r"\1\2<n>"),
    # Names that are made up afresh for each run.
    (r"\b[0-9a-fA-F]{8}(?:-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}\b", "<uuid>"),
    (r"\b0x[0-9a-fA-F]{6,}\b", "<address>"),
    (r"(?i)\b(request[ _-]?id[:=] ?)[\w=;<>-]+", r"\1<id>"),
    (r"(?<![A-Za-z0-9])(?=[a-f]{0,40}\d)(?=\d{0,40}[a-f])[0-9a-f]{12,}(?![A-Za-z0-9])", "<hash>"),
    (r"(?<![A-Za-z0-9])c(?=[a-z]{0,50}\d)[a-z2-7]{50,}\b", "<hash>"),  # Inductor's file names
    (r"\b\d{4}[-/]\d\d[-/]\d\d[ T_]\d\d:\d\d:\d\d(?:[.,]\d+)?Z?", "<time>"),
    (r"(?<![\w:\[])\d\d:\d\d:\d\d(?:[.,]\d+)?\b", "<time>"),
    (r"\b(localhost|\d{1,3}(?:\.\d{1,3}){3}\]?|\[::1?\]):\d{2,5}\b", r"\1:<port>"),
    (r"(\('?(?:localhost|\d{1,3}(?:\.\d{1,3}){3})'?, )\d{2,5}\)", r"\1<port>)"),
    (r"(?i)\b(port[ =:]+)\d+", r"\1<port>"),
    (r"(?i)\b(pids?(?:\(s\))?[ =:]+)\d+(?:, \d+)*", r"\1<pid>"),
    # A tensor has a rank too, and that one tells failures apart.
    (
        r"(?i)(\[rank ?|\b(?:local|global)[_ ]rank[ =:]+|\b(?:on|from|by|at|in|for) rank |\brank=)\d+\b",
        r"\1<n>",
    ),
    (r"(?i)((?:^|[:.,;(] ?)rank )\d+\b", r"\1<n>"),
    (r"(?i)\b((?:process|worker|thread|gpu|device|step|epoch|iteration)[ =:#-]+)\d+\b(?!\.\d)", r"\1<n>"),
    (r"\b(cuda|xpu|npu|mps|hip):\d+", r"\1:<n>"),
    (r"\b(gw|Ran |id='?)\d+\b", r"\1<n>"),
    # Measurements.
    (r"(?<![\w.'])\d+(?:\.\d+)? ?(?:[nuµm]?s|secs?|(?:milli)?seconds?|min(?:utes?)?)\b(?!')", "<duration>"),
    (r"(?<![\w.])\d+(?:\.\d+)? ?[KMGT]i?B\b", "<size>"),
    (rf"(?<![\w.])v?\d+\.\d+\.\d+{_RELEASE}(?!\.?\w)", "<version>"),
    (
        r"(?i)((?:\b(?:version|release|since|python|cuda|numpy|torch|(?:removed|deprecated|broken) in):? '?"
        rf"|[a-z][=<>~!]=|\bv))\d+\.\d+{_RELEASE}(?!\.?\w)",
        r"\1<version>",
    ),
    (r"(?<![\w.])-?(\d+\.\d+)(?:e[-+]?\d+)?(?!\.?\d)", _float),
    # The order of a set of strings changes with the hash seed.
    (r"\{('[^',{}]*'(?:, '[^',{}]*')+)\}", _sorted_set),
)
_COMPILED = tuple((re.compile(pattern), replacement) for pattern, replacement in _RULES)


@lru_cache(maxsize=1024)
def normalise(message: str) -> str:
    """Return one line that is the same for each occurrence of a failure."""
    text = message[:_READ].strip()
    for pattern, replacement in _COMPILED:
        text = pattern.sub(replacement, text)
    return text.lstrip().rstrip(". ")


def restored(text: str, printed: str) -> str:
    """Put the numbers that normalising hid back into a text, from what was printed. Paths and ids stay hidden."""
    if "<" not in text:
        return text
    source, position = " ".join(printed[: 4 * _READ].split()), 0

    def number(hidden: re.Match[str]) -> str:
        nonlocal position
        before = text[: hidden.start()].rpartition(">")[2][-16:]
        before = before.rpartition(": ")[2] or before[-2:]
        after = re.split(r"<| \(and \d+ more\)$|\.\.\. #", text[hidden.end() :])[0][:4]
        unit = r" ?[^\W\d]+" if hidden[1] in ("duration", "size") else ""
        pattern = rf"{re.escape(before)}(?<![\d.])(v?-?\d(?:[\w.:+-]{{0,40}}\w)?{unit})(?={re.escape(after)})"
        for found in re.compile(pattern).finditer(source, position):
            # It is that number only if it would be hidden again.
            if hidden[0] in normalise(source[max(0, found.start(1) - 20) : found.end() + 1]):
                position = found.end()
                return found[1]
        return hidden[0]

    return re.sub(r"<(version|float|n|time|duration|size|port|pid)>", number, text)


def shorten(text: str) -> str:
    """Shorten a text to fit a table, keeping it different from one that differs further on."""
    if len(text) <= _SHOWN:
        return text
    return f"{text[: _SHOWN - 12]}... #{digest(text[: _READ // 2])[:6]}"
