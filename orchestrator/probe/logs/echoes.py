"""Output often quotes the program's source, and a pattern that matches there has not been printed by it."""

import re

_LABEL = re.compile(r"^(?:\[(?:rank|default) ?\d+\]: ?)*(?: *\| )?")
_PRINTING = re.compile(r"\b(?:print|write|debug|info|warning|warn|error|log)\(.*['\"]|\b(?:echo|printf) ")
_QUOTING = re.compile(r'\s*File ".*", line \d+|.*:\d+: (?:\w*Warning: |in \S+$)')
"""Python puts a line of source below each of these."""
_MARKED = re.compile(r"[>E] {3}|(?:FAILED|ERROR) \S+ - |-+> \d+ |\s*│ +(?:❱ *)?\d+ ")
"""pytest, IPython and rich start the lines of a failure so."""
_PYTEST_REPORT = re.compile(r"^=+ (?:FAILURES|ERRORS) =+$", re.MULTILINE)


def quotes_a_print(before: str) -> bool:
    """Return whether a match that follows this text is in the statement that would print it."""
    return bool(_PRINTING.search(before.rpartition("\n")[2]))


def is_in_report(before: str) -> bool:
    """Return whether a match that follows this text is in the source or the message of a traceback or a warning.

    A match that starts in an exception's name is not, as the user must have meant that exception.
    """
    *above, line = (_LABEL.sub("", one) for one in before.rsplit("\n", 50))
    if _MARKED.match(line):
        return not re.fullmatch(r"E +[\w.]*", line)
    if line.startswith("    ") and _PYTEST_REPORT.search(before):
        return True
    is_message = re.match(r"[\w.]+: ", line) is not None
    if not line.startswith(" ") and not is_message:
        return False
    for text in reversed(above):
        if _QUOTING.match(text):
            return not is_message or text.startswith(" ")
        if not text.startswith(" "):
            break
    return False
