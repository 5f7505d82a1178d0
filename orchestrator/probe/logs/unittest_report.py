"""Read the report of `unittest`'s text runner."""

import re
from collections.abc import Iterator

from orchestrator.model.normalise import frame_path, is_own
from orchestrator.probe.logs.cleaning import LogLine
from orchestrator.probe.logs.exceptions import Raised
from orchestrator.probe.logs.suites import FailedTest, Suite, Tally, error_of, packages_of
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

_NOT_IMPORTED, _SKIPPED_MODULE = "unittest.loader._FailedTest.", "unittest.loader.ModuleSkipped."
_FIXTURE = re.compile(r"(?:^|\.)(?:setUp|tearDown)(?:Class|Module)$")
# Before Python 3.11, a test whose subtests failed leaves its line unfinished.
_LEFT_OUT_TEST = re.compile(
    r"(?:.* \.\.\. )? *(\S+) \(([\w.]+)\)(.*?) \.\.\. (?:skipped .*|expected failure)"
)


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


def tally_unittest(lines: list[LogLine], tally: Tally) -> None:
    suite = read_unittest(lines)
    if not (suite.reached or suite.failures):
        return
    tally.reached += suite.reached
    tally.left_out += suite.left_out
    tally.names_passes &= suite.names_passes
    # -v names each subtest that did not pass. Without it, a skip may have been any of them.
    tally.implies_subtests = bool(suite.passed) or not suite.left_out
    for failure in suite.failures:
        name = _module_of(failure) if failure.name.startswith(_NOT_IMPORTED) else failure.name
        tally.fail(name, error_of(failure.chain))
        test, _, subtest = name.partition(" ")
        if name != failure.name or _FIXTURE.search(name):
            tally.groups.add(name)
        else:
            tally.loaded(_groups_of(test))
        if subtest:
            tally.unproven.add(test)
    for name in suite.passed:
        tally.passed.add(name)
        tally.loaded(_groups_of(name))
    for found in filter(None, (_LEFT_OUT_TEST.fullmatch(line.text) for line in lines)):
        name = dotted_name(found) + found[3]
        tally.skipped.add(name.removeprefix(_SKIPPED_MODULE))
        if name.startswith(_SKIPPED_MODULE) or _FIXTURE.search(name):
            tally.groups.add(name.removeprefix(_SKIPPED_MODULE))


def _module_of(failure: FailedTest) -> str:
    """Name a module that could not be imported. One from the command line is reported by its last part."""
    name = failure.name.removeprefix(_NOT_IMPORTED)
    calls = [call for raised in failure.chain for call in raised.calls]
    if any(call.function == "loadTestsFromName" for call in calls):
        for call in (call for call in calls if is_own(call.path)):
            module = frame_path(call.path).removesuffix(".py").replace("/", ".")
            if module.endswith(f".{name}") and not module.startswith("."):
                return module
    return name


def _groups_of(test: str) -> Iterator[str]:
    """Yield all that worked if this test ran, unless the report says that it failed."""
    kind = test.rpartition(".")[0]
    module = kind.rpartition(".")[0]
    yield from packages_of(kind)
    for step in ("setUp", "tearDown"):
        yield f"{kind}.{step}Class"
        yield f"{module}.{step}Module".removeprefix(".")
