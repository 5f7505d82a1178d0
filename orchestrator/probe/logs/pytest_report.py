"""This module reads pytest's terminal report, at any verbosity and in any `--tb` style."""

import re
from collections import Counter, defaultdict, deque

from orchestrator.probe.logs.cleaning import LogLine
from orchestrator.probe.logs.raised import MARKERS, Raised, Relation, StackEntry, read_headline
from orchestrator.probe.logs.suites import FailedTest, Suite
from orchestrator.probe.logs.tracebacks import read_tracebacks

_BANNER = re.compile(r"=+ (.+?) =+")
_TITLE = re.compile(r"_+ (?!_ )(?:ERROR (?:at \w+ of|collecting) )?(.+?) _+")
_CAPTURED = re.compile(r"-+ (?:Captured|generated|coverage).* -+")
CONFTEST = re.compile(r"\w+ while loading conftest '(.*)'\.")
_SUMMARY = re.compile(r"(?:FAILED|ERROR|SUBFAILED\S*) ([^\s\[]+(?:\[.*?\])?)(?: - (.*))?")
_PASSED = re.compile(r"(?:PASSED|XPASS) (\S+::[^\s\[]+(?:\[.*\])?)|(\S+::.*) PASSED\b")
_TOTALS = re.compile(r"(?:=+ )?((?:\d+ [a-z ]+, )*\d+ [a-z ]+|no tests ran) in \d[\d.]* ?s(?:econds)?\b.*")
_COUNTED = re.compile(r"passed|failed|error|skipped|deselected|warning|no tests")
_PROGRESS = re.compile(r"([.sFExX]+) +\[ *\d+%\]")
_COUNT = re.compile(r"(\d{1,9}) ([a-z]+)")
_MARKS = {".": "passed", "s": "skipped", "F": "failed", "E": "error", "x": "xfailed", "X": "xpassed"}
_MISUSE = re.compile(
    r"ERROR: ((?:file or directory|module or package) not found.*|not found: .*|Wrong expression.*)"
    r"|\S*(?:pytest|py\.test|__main__\.py)\S*: error: (.*)"
)
_PLACE = re.compile(r"(\S+):(\d{1,9}):(?: in (\S+)| \w+)?")
_DEFINITION = re.compile(r"[> ] {3}(?:async )?def (\w+)")


def read_pytest(lines: list[LogLine]) -> Suite:
    failures = paired(*split_report(lines))
    misuse = (found[1] or found[2] for line in lines if (found := _MISUSE.search(line.text[:300])))
    passed = tuple(found[1] or found[2] for line in lines if (found := _PASSED.match(line.text)))
    counts, totals = _counts(lines)
    ran = any(counts[word] for word in ("passed", "xpassed", "failed", "xfailed", "error", "errors"))
    idle = f"pytest ran no test ({totals})." if totals and not ran else ""
    left_out = counts["skipped"] + counts["xfailed"] + counts["deselected"]
    reached = counts.total() - counts["warning"] - counts["warnings"]
    # A long log loses its middle, and some of the list with it.
    names_passes = len(passed) >= counts["passed"] and bool(counts or passed)
    return Suite(tuple(failures), idle, next(misuse, ""), reached, left_out, passed, names_passes)


def paired(sections: dict[str, deque[list[LogLine]]], summary: list[str]) -> list[FailedTest]:
    """Give each test of the short summary the error in its section. A section that is left keeps its title.

    Stored marks were made from these names, so a subtest still counts under both.
    """
    failures = []
    for name, message in filter(None, map(summary_entry, summary)):
        waiting = sections[title_of(name)]
        failures.append(FailedTest(name, chain_of(waiting.popleft() if waiting else [], message)))
    left = (FailedTest(title, chain_of(body, "")) for title, bodies in sections.items() for body in bodies)
    return [*failures, *left]


def summary_entry(line: str) -> tuple[str, str] | None:
    """Return the name and the message in a failure's line of the short summary."""
    found = _SUMMARY.fullmatch(line.partition("\n")[0].rstrip())
    return (found[1], found[2] or "") if found else None


def chain_of(section: list[LogLine], message: str) -> list[Raised]:
    """Return the exceptions in a failure's section, or else the one in its line of the summary."""
    return _read_section(section) or ([_raised(message)] if message else [])


def split_report(lines: list[LogLine]) -> tuple[dict[str, deque[list[LogLine]]], list[str]]:
    """Return each failure's section by its title, and the lines of the short summary."""
    sections: dict[str, deque[list[LogLine]]] = defaultdict(deque)
    summary = []
    part = ""
    body: list[LogLine] | None = None
    for line in lines:
        if banner := _BANNER.fullmatch(line.text):
            part, body = banner[1], None
        elif part in ("FAILURES", "ERRORS") and (title := _TITLE.fullmatch(line.text)):
            body = []
            sections[title[1]].append(body)
        elif body is None and CONFTEST.fullmatch(line.text):
            body = []
            sections["conftest.py"].append(body)
        elif _CAPTURED.fullmatch(line.text) or _TOTALS.fullmatch(line.text):
            body = None
        elif body is not None:
            body.append(line)
        elif part == "short test summary info":
            summary.append(line.text)
    return sections, summary


def title_of(name: str) -> str:
    """`a.py::TestB::test_c[d]` has its section under `TestB.test_c[d]`."""
    test, bracket, parameters = name.partition("[")
    return ".".join(test.split("::")[1:] or [test]) + bracket + parameters


def _read_section(body: list[LogLine]) -> list[Raised]:
    if not any(line.text.startswith("E  ") for line in body):
        # --tb=native, and exception groups in any style.
        tracebacks = read_tracebacks(body)
        return tracebacks[-1].chain if tracebacks else []
    parts: list[tuple[Relation, list[str]]] = [(Relation.NONE, [])]
    for line in body:
        if link := MARKERS.get(line.text):
            parts.append((link, []))
        else:
            parts[-1][1].append(line.text)
    chain = []
    for link, texts in parts:
        if errors := _read_error(texts):
            errors[0].link = link
            chain += errors
    return chain


def _read_error(texts: list[str]) -> list[Raised]:
    marked = [text[1:] for text in texts if text.startswith("E  ")]
    if not marked:
        return []
    margin = min(len(text) - len(text.lstrip()) for text in marked)
    said = [text[margin:] for text in marked]
    quoted = read_tracebacks([LogLine(number, "", text) for number, text in enumerate(said)])
    if quoted and said[0].lstrip().startswith('File "'):  # a syntax error
        return quoted[-1].chain
    raised = _raised(said[0].strip())
    raised.calls = _calls(texts)
    for text in said[1:]:
        raised.continue_with(text)
    if not quoted:
        return [raised]
    quoted[-1].chain[0].link = Relation.QUOTED
    return [raised, *quoted[-1].chain]


def _raised(text: str) -> Raised:
    if text.startswith("assert "):
        return Raised("AssertionError", [text])
    return read_headline(text) or Raised("Failed", [text])


def _calls(texts: list[str]) -> list[StackEntry]:
    """The long style puts a frame's place after its source; the short style puts it before."""
    calls: list[StackEntry] = []
    function = source = ""
    awaits_source = False
    for text in texts:
        if place := _PLACE.fullmatch(text):
            awaits_source = bool(place[3])
            calls.append(StackEntry(place[1], int(place[2]), place[3] or function, source))
            function = source = ""
        elif awaits_source:
            calls[-1].source = text.strip() if text.startswith(" ") else ""
            awaits_source = False
        elif not function and (definition := _DEFINITION.match(text)):
            function = definition[1]
        elif text.startswith("> "):
            source = text[1:].strip()
    return calls


def _counts(lines: list[LogLine]) -> tuple[Counter[str], str]:
    """Return how many tests had each result over all runs in the log, and the last totals in words."""
    counts: Counter[str] = Counter()
    found = (last[1] for line in lines if (last := _TOTALS.fullmatch(line.text)))
    if totals := [text for text in found if _COUNTED.search(text)]:
        for number, word in _COUNT.findall(", ".join(totals)):
            counts[word] += int(number)
        return counts, totals[-1]
    # -qq prints no totals.
    marks = "".join(progress[1] for line in lines if (progress := _PROGRESS.fullmatch(line.text)))
    counts.update(_MARKS[mark] for mark in marks)
    return counts, ", ".join(f"{number} {word}" for word, number in counts.items())
