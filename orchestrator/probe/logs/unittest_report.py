"""This module reads the report of `unittest`'s text runner."""

import re

from orchestrator.probe.logs.cleaning import LogLine
from orchestrator.probe.logs.raised import Raised
from orchestrator.probe.logs.suites import FailedTest, Suite
from orchestrator.probe.logs.tracebacks import read_tracebacks

_OPENS = "=" * 70
_RULE = "-" * 70
_TITLE = re.compile(r"(?:FAIL|ERROR): (\S+) \(([^()]+)\)(.*)")
_STARTED = re.compile(r"(\w+) \(([\w.]+)\)(?: \.\.\..*)?")
_NOT_OK = re.compile(r"""(?:skipped ['"].*|expected failure|(?:^| \.\.\. )(?:FAIL|ERROR))$""")
_SUBTEST = re.compile(r"  \w+ \([\w.]+\) [(\[]")
_RAN = re.compile(r"Ran (\d{1,9}) tests? in [\d.]+s")
_ALL_WELL = re.compile(r"(?:OK|NO TESTS RAN)(?: \(skipped=(\d{1,9})\))?")
_LEFT_OUT = re.compile(r"(?:skipped|expected failures)=(\d{1,9})")


def read_unittest(lines: list[LogLine]) -> Suite:
    sections: list[tuple[str, list[LogLine]]] = []
    body: list[LogLine] | None = None
    idle = []
    reached = left_out = 0
    previous = ""
    for line in lines:
        if previous == _OPENS and (title := _TITLE.fullmatch(line.text)):
            body = []
            sections.append((dotted_name(title) + title[3], body))
        elif ran := _RAN.fullmatch(previous):
            verdict = _ALL_WELL.fullmatch(line.text)
            idle.append(verdict is not None and int(verdict[1] or 0) >= int(ran[1]))
            reached += int(ran[1])
            left_out += sum(map(int, _LEFT_OUT.findall(line.text)))
        elif _RAN.fullmatch(line.text):
            body = None
        elif body is not None:
            body.append(line)
        previous = line.text
    failures = [FailedTest(name, chain_in(section)) for name, section in sections]
    why = "unittest ran no test." if idle and all(idle) else ""
    passed = _passed(lines) if any(" ... " in line.text for line in lines) else ()
    names_passes = len(passed) >= reached - left_out - len(failures)
    return Suite(tuple(failures), why, "", reached, left_out, passed, names_passes)


def chain_in(section: list[LogLine]) -> list[Raised]:
    tracebacks = read_tracebacks([line for line in section if line.text not in (_OPENS, _RULE)])
    return tracebacks[0].chain if tracebacks else []


def _passed(lines: list[LogLine]) -> tuple[str, ...]:
    """Return what -v lists. A test's docstring or output comes between its name and its result."""
    passed = []
    running = False
    for line in lines:
        if started := _STARTED.fullmatch(line.text):
            passed.append(dotted_name(started))
            running = True
        running &= not _SUBTEST.match(line.text)
        if running and _NOT_OK.search(line.text):
            passed.pop()
            running = False
        running &= line.text != "ok" and not line.text.endswith(" ... ok")
    return tuple(passed)


def dotted_name(found: re.Match[str]) -> str:
    # Python 3.11 added the method's name to the class's.
    return f"{found[2].removesuffix('.' + found[1])}.{found[1]}".removeprefix("__main__.")
