"""Read pytest's terminal report, at any verbosity and in any `--tb` style."""

import re
from collections import Counter, defaultdict, deque
from collections.abc import Iterator

from orchestrator.model.normalise import frame_path
from orchestrator.probe.logs.cleaning import LogLine
from orchestrator.probe.logs.exceptions import MARKERS, Raised, Relation, StackEntry, read_headline
from orchestrator.probe.logs.suites import FailedTest, Suite, Tally, error_of, folders_of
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

_NODE = r"(?P<node>\S+::[^\s\[]+(?:\[.*?\])?)"
_WHICH = r"(?P<which>[\[(].*?[\])])"
_FAILED_SUBTEST = re.compile(rf"SUBFAILED{_WHICH} {_NODE}(?: - (?P<message>.*))?")
# pytest-subtests names the subtest before the word, or only in the heading of its section.
_PLUGIN_SUBTEST = re.compile(rf"(?:[\[(].*[\])] )?SUBFAIL {_NODE}(?: - .*)?")
_VERBOSE_SUBTEST = re.compile(
    rf"{_NODE} SUB(?P<word>PASSED|SKIPPED|XFAIL){_WHICH}(?: \(.*\))?(?: +\[ *\d+%\])?"
)
_LEFT_OUT = re.compile(rf"XFAIL {_NODE}(?: - .*)?|(?P<verbose>\S+::.*?) (?:SKIPPED|XFAIL)\b.*")
_UNNAMED_SKIP = re.compile(r"\bSUB(?:SKIP|XFAIL)")
_CONFTEST_FRAME = re.compile(r"((?:\S+/)?conftest\.py):\d+: in <module>")
_GAVE_UP = re.compile(r"!+ .*(?:stopping after \d+ failures?|(errors?) during collection) !+")
_COLLECTED = re.compile(r"collected (\d+) items?")
_PERCENT = re.compile(r"\[ *(\d+)%\]$")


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


def tally_pytest(lines: list[LogLine], tally: Tally) -> None:
    suite = read_pytest(lines)
    if not (suite.reached or suite.failures or suite.passed):
        return
    tally.reached += suite.reached
    tally.left_out += suite.left_out
    # The summary lists a teardown's error before the test's own, which came first.
    for name, chain in dict(_failures(lines, tally)).items():
        tally.fail(name, error_of(chain))
        if "::" in name:
            tally.loaded(_groups_of(name))
    for name in suite.passed:
        tally.passed.add(name)
        tally.loaded(_groups_of(name))
    tally.names_passes &= suite.names_passes
    tally.stopped_early |= _stopped_early(lines, suite.reached)
    named_skips = False
    for line in lines:
        if subtest := _VERBOSE_SUBTEST.fullmatch(line.text):
            results = tally.passed if subtest["word"] == "PASSED" else tally.skipped
            results.add(f"{subtest['node']} {subtest['which']}")
            named_skips |= results is tally.skipped
        elif left_out := _LEFT_OUT.fullmatch(line.text):
            tally.skipped.add(left_out["node"] or left_out["verbose"])
    tally.implies_subtests = named_skips or not any(_UNNAMED_SKIP.search(line.text) for line in lines)


def _failures(lines: list[LogLine], tally: Tally) -> Iterator[tuple[str, list[Raised]]]:
    sections, summary = split_report(lines)

    def section(title: str) -> list[LogLine]:
        return sections[title].popleft() if sections.get(title) else []

    for text in summary:
        if subtest := _FAILED_SUBTEST.fullmatch(text):
            tally.unproven.add(subtest["node"])
            body = section(f"{title_of(subtest['node'])} {subtest['which']}")
            yield f"{subtest['node']} {subtest['which']}", chain_of(body, subtest["message"] or "")
        elif subtest := _PLUGIN_SUBTEST.fullmatch(text):
            tally.unproven.add(subtest["node"])
            test = title_of(subtest["node"])
            for title in [title for title, left in sections.items() if left and title.startswith(f"{test} ")]:
                yield subtest["node"] + title.removeprefix(test), chain_of(section(title), "")
        elif entry := summary_entry(text):
            name, message = entry
            body = section(title_of(name)) or section(f"[doctest] {name.partition('::')[2]}")
            if "crashed while running" in message:  # xdist heads this section with the file's name.
                section(name.partition("::")[0])
            if re.match(r"contains \d+ failed subtest", message):
                continue
            yield name if "::" in name else _group(name, body, tally), chain_of(body, message)
    initial = deque(found[1] for line in lines if (found := CONFTEST.fullmatch(line.text)))
    for title, bodies in sections.items():
        for body in bodies:
            if title == "conftest.py" and initial:
                name = _group(frame_path(initial.popleft()), body, tally)
            elif title == "test session" or title.endswith(".py"):
                name = _group("." if title == "test session" else title, body, tally)
            else:
                name = title
            yield name, chain_of(body, "")


def _group(name: str, body: list[LogLine], tally: Tally) -> str:
    """Name a group that failed. pytest blames a conftest's error on its folder, or on the whole session."""
    if not name.endswith(".py") or name.endswith(("__init__.py", "conftest.py")):
        conftests = (found[1] for line in body if (found := _CONFTEST_FRAME.fullmatch(line.text)))
        name = next(conftests, name.removesuffix("/__init__.py"))
    tally.groups.add(name)
    return name


def _groups_of(node: str) -> Iterator[str]:
    """Yield all that was loaded if this test ran. The log does not say which folders have a conftest."""
    for folder in folders_of(node):
        yield folder
        yield f"{folder}/conftest.py".removeprefix("./")
    parts = re.split(r"\[| \(", node)[0].split("::")
    yield from ("::".join(parts[:depth]) for depth in range(1, len(parts)))


def _stopped_early(lines: list[LogLine], reached: int) -> bool:
    collected = percent = None
    for line in lines:
        if found := _COLLECTED.search(line.text):
            collected, percent = int(found[1]), None
        elif found := _PERCENT.search(line.text):
            percent = int(found[1])
        elif found := _GAVE_UP.fullmatch(line.text):
            if found[1]:
                return collected != 0
            # A run that gives up while it collects has not counted all its tests.
            return percent != 100 and (collected is None or collected != reached)
    return False
