"""pytest's terminal report is read check by check."""

import re
from collections import deque
from collections.abc import Iterator

from orchestrator.model.paths import frame_path
from orchestrator.probe.logs.cleaning import LogLine
from orchestrator.probe.logs.pytest_report import (
    CONFTEST,
    chain_of,
    read_pytest,
    split_report,
    summary_entry,
    title_of,
)
from orchestrator.probe.logs.raised import Raised
from orchestrator.probe.logs.suites import error_of
from orchestrator.probe.logs.tally import Tally, folders_of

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
