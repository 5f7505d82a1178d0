"""Are two errors one failure? That depends on their type, their message, and where they were raised and called from.

A library rewords its messages and moves its code between releases. The user's own lines are compared exactly: by
their numbers while that code stays as it is, and else by their statements.
"""

import re
from dataclasses import replace
from difflib import SequenceMatcher
from enum import Enum, auto
from functools import lru_cache

from orchestrator.model.normalise import normalise
from orchestrator.model.signature import SHELL, Frame, Signature, Statement, test_names

NEAREST_CALLS = 2
"""Within a library, a failure's place is the function that raised it and that function's caller."""
_CLOSE = 0.6
_TIMES_LARGER = 100
"""Two failed assertions are about different things if a number in one is this many times that in the other."""

_TOKEN = re.compile(r"(?<!\w)'[^']*'|\"[^\"]*\"|`[^`]*`|<\w+>|-?\d+(?:\.\d+)?\b|\w+(?:[.']\w+)*|[<>=!]=?")
_PLAIN_WORD = re.compile(r"[A-Za-z][a-z']*")
_FILLER = frozenset(
    re.findall(
        r"\S+",
        "a an the this that is are was were be been being has have had do does did to of for it its "
        "can cannot can't could couldn't must should may not isn't doesn't don't please",
    )
)
_MISSING_NAME = re.compile(
    r"\w+: (?:No module named |cannot import name |module '[\w.]+' has no attribute )'"
    r"|ImportError: .*(?:undefined symbol|cannot open shared object)"
)
_STRIKES_ANYWHERE = re.compile(r"\w*(?:RecursionError|MemoryError|Timeout|Interrupt)|Failed: Timeout")
_ERROR_LINE = re.compile(r"^(?:[\w<>]+\.)*(\w*(?:Error|Exception))(?:: (.*))?$", re.MULTILINE)
_DECIMAL = re.compile(r"(?<![\w.])\d+\.\d+(?:e[-+]?\d+)?(?!\.?\d)")

_LINE_NUMBER = re.compile(r"(?<= at )(\S+\.py):\d+$")

_QUOTED = re.compile(r"'[^']*'")
_SPECIAL = re.compile(r"[\\.^$*+?{}\[\]|()]")
_CLOSE_WORDING = 0.6


class Likeness(Enum):
    SAME = auto()
    PROBABLY_SAME = auto()
    PROBABLY_DIFFERENT = auto()
    """For these two, the library's source can settle it."""
    DIFFERENT = auto()


def likeness(a: Signature, b: Signature, *, edited: bool = False) -> Likeness:
    """Set `edited` if the user's code may differ between the two, so that its lines may have moved."""
    # A search asks this of the same few errors thousands of times. Frames are equal whatever their statements.
    return _likeness(a, b, edited, tuple(frame.statement for frame in a.frames + b.frames), a is b)


@lru_cache(maxsize=1024)
def _likeness(a: Signature, b: Signature, edited: bool, *_: object) -> Likeness:
    if edited and all(any(frame.statement for frame in error.frames) for error in (a, b)):
        a, b = (replace(error, text=_LINE_NUMBER.sub(r"\1", error.text)) for error in (a, b))
    if a is b or (a.text == b.text and (_MISSING_NAME.match(a.text) or _STRIKES_ANYWHERE.match(a.text))):
        return Likeness.SAME
    kinds = {a.kind, b.kind}
    if kinds != {"exception"} and (a.text, a.tests) != (b.text, b.tests):
        return Likeness.DIFFERENT
    if _is_at_other_statement(a, b):
        return Likeness.DIFFERENT
    if not kinds <= {"exception", "exit"}:
        return Likeness.SAME  # The rest of a crash's or a hang's stack changes from run to run.
    if _has_other_caller(a, b, edited) or _handles_another(a, b) or _is_of_other_size(a, b):
        return Likeness.DIFFERENT
    if not says_the_same(a, b):
        return _likeness_of_wordings(a, b)
    ours, theirs = own_places(a, b), own_places(b, a)
    if not (ours and theirs):
        # A helper that was split off, or a wrapper that was added, lengthens only one of the stacks.
        return Likeness.SAME
    one_package = ours[-1].distribution == theirs[-1].distribution
    return Likeness.PROBABLY_SAME if one_package else Likeness.PROBABLY_DIFFERENT


def identity(error: Signature) -> tuple[object, ...]:
    """Return a key for an error's words and place. It is the same in releases where only lines have moved."""
    return error.text, *((frame.path, frame.function) for frame in _in_libraries(error)[-NEAREST_CALLS:])


def says_the_same(a: Signature, b: Signature) -> bool:
    """Return whether two messages differ in no more than grammar."""
    return a.text == b.text or (_can_be_reworded(a, b) and _words(a) == _words(b))


def only_adds_words(a: Signature, b: Signature) -> bool:
    """Return whether one message, of some length, is all there within the other."""
    shorter, longer = sorted((_words(a), _words(b)), key=len)
    rest = iter(longer)
    return len(shorter) >= 3 and all(word in rest for word in shorter)


def own_places(error: Signature, other: Signature) -> list[Frame]:
    """Return the library functions nearest to an error that are nowhere on the other's stack."""
    shared = set(map(_function, other.frames))
    return [frame for frame in _in_libraries(error)[-NEAREST_CALLS:] if _function(frame) not in shared]


def _function(frame: Frame) -> str:
    """A function keeps its name when it moves to another file."""
    return frame.path if frame.function == "<module>" else frame.function


def _in_libraries(error: Signature) -> list[Frame]:
    return [frame for frame in error.frames if frame.distribution and not _is_inline(frame)]


def _is_inline(frame: Frame) -> bool:
    """Python 3.12 stopped giving comprehensions a frame."""
    return frame.function in ("<listcomp>", "<dictcomp>", "<setcomp>")


def _has_other_caller(a: Signature, b: Signature, edited: bool) -> bool:
    def is_shared(frame: Frame, other: Frame) -> bool:
        is_one_statement = frame.statement is not None and frame.statement == other.statement
        if edited:
            return is_one_statement or _function(frame) == _function(other)
        is_one_place = is_one_statement and frame.function == other.function
        return frame.path == other.path and (frame.line == other.line or is_one_place)

    ours, theirs = _own_frames(a), _own_frames(b)
    return all(
        any(not any(is_shared(frame, other) for other in others) for frame in frames)
        for frames, others in ((ours, theirs), (theirs, ours))
    )


def _own_frames(error: Signature) -> list[Frame]:
    return [
        frame
        for depth, frame in enumerate(error.frames)
        if not (frame.distribution or _is_inline(frame) or frame.path.startswith("/"))
        and (
            frame.path.endswith((".py", ".sh", SHELL))
            or (depth == 0 and frame.path in ("<string>", "<stdin>"))
        )
    ]


def _is_at_other_statement(a: Signature, b: Signature) -> bool:
    """Return whether some function is on both stacks, and had come to another statement in each."""
    ours, theirs = _statements(a), _statements(b)
    innermost = {_function(frame) for error in (a, b) for frame in _with_statement(error)[-1:]}
    for function in ours.keys() & theirs.keys():
        found = {_corresponds(first, second) for first in ours[function] for second in theirs[function]}
        # Where the failing statement was rewritten along with its neighbours, nothing says that it is the same.
        if True not in found and (None not in found or innermost == {function}):
            return True
    return False


def _with_statement(error: Signature) -> list[Frame]:
    return [frame for frame in error.frames if frame.statement and not _is_inline(frame)]


def _statements(error: Signature) -> dict[str, set[Statement]]:
    found: dict[str, set[Statement]] = {}
    for frame in _with_statement(error):
        assert frame.statement
        found.setdefault(_function(frame), set()).add(frame.statement)
    return found


def _corresponds(a: Statement, b: Statement) -> bool | None:
    """Return whether two statements are one, as it was before and after an edit. None if the edit does not tell."""
    ours, theirs = a.marks.split(), b.marks.split()
    mark = ours[a.at]
    if mark == theirs[b.at] and a.rows == b.rows and a.row != b.row:
        return False
    if ours == theirs:
        return a.at == b.at
    if mark == theirs[b.at] and ours.count(mark) == theirs.count(mark) == 1:
        return True
    # In one order only, as difflib may match the two differently the other way round.
    (ours, at), (theirs, other_at) = sorted([(ours, a.at), (theirs, b.at)])
    for _, start, end, other_start, other_end in SequenceMatcher(None, ours, theirs, False).get_opcodes():
        if start <= at < end and other_start <= other_at < other_end:
            return at - start == other_at - other_start if end - start == other_end - other_start else None
    return False


def _handles_another(a: Signature, b: Signature) -> bool:
    """Return whether a handler that words every error alike was handling two different ones."""
    ours, theirs = _handled(a), _handled(b)
    return bool(ours and theirs) and _tokens(ours) != _tokens(theirs)


def _handled(error: Signature) -> str:
    chain = [
        f"{name}: {normalise(message)}".rstrip(": ") for name, message in _ERROR_LINE.findall(error.printed)
    ]
    root = next((at for at, text in enumerate(chain) if error.text.startswith(text[:200])), 0)
    return chain[root - 1] if root else ""


def _is_of_other_size(a: Signature, b: Signature) -> bool:
    ours, theirs = _asserted_numbers(a), _asserted_numbers(b)
    pairs = zip(ours, theirs, strict=True) if len(ours) == len(theirs) else ()
    return any(max(pair) > _TIMES_LARGER * min(pair) for pair in pairs)


def _asserted_numbers(error: Signature) -> list[float]:
    """Return the computed numbers of a failed assertion, which its normalised text hides."""
    if not (error.text.startswith("AssertionError") and "<float>" in error.text):
        return []
    lines = (message for name, message in _ERROR_LINE.findall(error.printed) if name == "AssertionError")
    message = next(lines, "")
    numbers = _DECIMAL.findall(message)
    # A duration or a version is masked in another way, and says nothing about what was compared.
    masked = [float(number) for number in numbers if normalise(number) == "<float>"]
    return masked if len(masked) == error.text.count("<float>") else []


def _likeness_of_wordings(a: Signature, b: Signature) -> Likeness:
    if not (_can_be_reworded(a, b) and a.frames and b.frames):
        return Likeness.DIFFERENT
    ours, theirs = _words(a), _words(b)
    if _function(a.frames[-1]) != _function(b.frames[-1]) or _subjects(ours) != _subjects(theirs):
        return Likeness.DIFFERENT
    # One other word may be a rewording, or it may name another thing.
    close = SequenceMatcher(None, ours, theirs, autojunk=False).ratio() >= _CLOSE or only_adds_words(a, b)
    return Likeness.PROBABLY_DIFFERENT if close else Likeness.DIFFERENT


def _can_be_reworded(a: Signature, b: Signature) -> bool:
    """An assertion's words are mostly the user's own, or the code that was asserted."""
    name = a.text.partition(": ")[0]
    return name == b.text.partition(": ")[0] and name not in ("AssertionError", "Failed", "KeyError")


def _words(error: Signature) -> list[str]:
    return _tokens(error.text.partition(": ")[2])


def _tokens(message: str) -> list[str]:
    tokens = (word.lower() if _PLAIN_WORD.fullmatch(word) else word for word in _TOKEN.findall(message))
    return [token for token in tokens if token not in _FILLER]


def _subjects(words: list[str]) -> list[str]:
    """Return what a message is about: its numbers, its quotations and its names from the code."""
    return [word for word in words if not _PLAIN_WORD.fullmatch(word)]


def alike(a: Signature, b: Signature) -> bool:
    """Return whether two different signatures may differ only because the wording drifted.

    This is a hint to the user, never evidence.
    """
    if a.mark == b.mark or a.kind != b.kind:
        return False
    if a.kind == "tests":
        return test_names(a) == test_names(b) or bool(set(a.tests) & set(b.tests))
    if a.kind == "signal":
        return _signal(a) == _signal(b)
    if _other_subject(a.text, b.text):
        return False
    if a.kind == "exception" and _name(a) == _name(b) and _same_place(a, b):
        return True
    return _closeness(_message(a), _message(b)) >= _CLOSE_WORDING


def joining_expect(a: Signature, b: Signature) -> str:
    """Return a readable regex for `--expect` that matches both and little else."""
    first, second = _most_shared(a, b)
    ours, theirs = first.split(" "), second.split(" ")
    blocks = SequenceMatcher(None, ours, theirs, autojunk=False).get_matching_blocks()
    runs = [" ".join(ours[block.a : block.a + block.size]) for block in blocks if block.size]
    # A lone "to" or "the" is shared by chance.
    runs = [run for run in runs if len(run) > 3]
    shared = [word for run in runs for word in run.split(" ") if not word.endswith(":")]
    if first == second:
        return literal(first)
    if len(shared) >= 3 and 2 * len(shared) >= min(len(ours), len(theirs)) - 1:
        return ".*".join(map(literal, runs))
    return f"{literal(first)}|{literal(second)}"


def _most_shared(a: Signature, b: Signature) -> tuple[str, str]:
    """Return the two lines to join. For test runs, they are those of a test that fails in both."""
    if same := sorted(set(a.tests) & set(b.tests)):
        return same[0], same[0]
    ours, theirs = test_names(a), test_names(b)
    if both := sorted(ours & theirs):
        return _entry(a, both[0]), _entry(b, both[0])
    return a.text, b.text


def _entry(signature: Signature, name: str) -> str:
    return next(test for test in signature.tests if test.partition(": ")[0] == name)


def _name(signature: Signature) -> str:
    return signature.text.partition(" ")[0].rstrip(":")


def _signal(signature: Signature) -> list[str]:
    return re.findall(r"SIG\w+|\d+", signature.text)[:1]


def _message(signature: Signature) -> str:
    return signature.text if signature.kind == "text" else signature.text.split(": ", 1)[-1]


def _other_subject(a: str, b: str) -> bool:
    """The same sentence about another name is another failure."""
    return a != b and _QUOTED.sub("''", a) == _QUOTED.sub("''", b)


def _same_place(a: Signature, b: Signature) -> bool:
    if not (a.frames and b.frames):
        return False
    ours, theirs = a.frames[-1], b.frames[-1]
    # A distribution's lines move between releases; the reproducer's do not.
    moves = ours.distribution is not None
    return (ours.path, ours.function) == (theirs.path, theirs.function) and (
        moves or ours.line == theirs.line
    )


def _closeness(a: str, b: str) -> float:
    words = [re.findall(r"\w+", text.lower()) for text in (a, b)]
    return SequenceMatcher(None, words[0], words[1], autojunk=False).ratio()


def literal(text: str) -> str:
    """`re.escape` also escapes spaces and hyphens, which makes a regex hard to read."""
    return _SPECIAL.sub(r"\\\g<0>", text)
