"""These functions spot two failures that may be one failure in two wordings."""

import re
from difflib import SequenceMatcher

from orchestrator.model.signature import Signature, test_names

_QUOTED = re.compile(r"'[^']*'")
_SPECIAL = re.compile(r"[\\.^$*+?{}\[\]|()]")
_CLOSE = 0.6


def alike(a: Signature, b: Signature) -> bool:
    """Return whether two different signatures may differ only because the wording drifted.

    This is a hint to the user, never evidence.
    """
    if a.fingerprint == b.fingerprint or a.kind != b.kind:
        return False
    if a.kind == "tests":
        return test_names(a) == test_names(b) or bool(set(a.tests) & set(b.tests))
    if a.kind == "signal":
        return _signal(a) == _signal(b)
    if _other_subject(a.text, b.text):
        return False
    if a.kind == "exception" and _name(a) == _name(b) and _same_place(a, b):
        return True
    return _closeness(_message(a), _message(b)) >= _CLOSE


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
