"""The report of `unittest`'s text runner."""

import re

from orchestrator.probe.logs.cleaning import Line
from orchestrator.probe.logs.suites import FailedTest, Suite
from orchestrator.probe.logs.tracebacks import read_tracebacks

_OPENS = "=" * 70
_RULE = "-" * 70
_TITLE = re.compile(r"(?:FAIL|ERROR): (\S+) \(([^()]+)\)(.*)")
_RAN = re.compile(r"Ran (\d{1,9}) tests? in [\d.]+s")
_ALL_WELL = re.compile(r"(?:OK|NO TESTS RAN)(?: \(skipped=(\d{1,9})\))?")


def read_unittest(lines: list[Line]) -> Suite:
    sections: list[tuple[str, list[Line]]] = []
    body: list[Line] | None = None
    idle = []
    previous = ""
    for line in lines:
        if previous == _OPENS and (title := _TITLE.fullmatch(line.text)):
            # Python 3.11 added the method's name to the class's.
            name = f"{title[2].removesuffix('.' + title[1])}.{title[1]}{title[3]}"
            body = []
            sections.append((name.removeprefix("__main__."), body))
        elif ran := _RAN.fullmatch(previous):
            verdict = _ALL_WELL.fullmatch(line.text)
            idle.append(verdict is not None and int(verdict[1] or 0) >= int(ran[1]))
        elif _RAN.fullmatch(line.text):
            body = None
        elif body is not None and line.text not in (_OPENS, _RULE):
            body.append(line)
        previous = line.text
    failures = []
    for name, section in sections:
        tracebacks = read_tracebacks(section)
        failures.append(FailedTest(name, tracebacks[0].chain if tracebacks else []))
    return Suite(tuple(failures), "unittest ran no test." if idle and all(idle) else "")
