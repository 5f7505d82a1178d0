"""The report of unittest's text runner is read check by check."""

import re
from collections.abc import Iterator

from orchestrator.model.paths import frame_path, is_own
from orchestrator.probe.logs.cleaning import LogLine
from orchestrator.probe.logs.suites import FailedTest, error_of
from orchestrator.probe.logs.tally import Tally, packages_of
from orchestrator.probe.logs.unittest_report import dotted_name, read_unittest

_NOT_IMPORTED, _SKIPPED_MODULE = "unittest.loader._FailedTest.", "unittest.loader.ModuleSkipped."
_FIXTURE = re.compile(r"(?:^|\.)(?:setUp|tearDown)(?:Class|Module)$")
# Before Python 3.11, a test whose subtests failed leaves its line unfinished.
_LEFT_OUT = re.compile(r"(?:.* \.\.\. )? *(\S+) \(([\w.]+)\)(.*?) \.\.\. (?:skipped .*|expected failure)")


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
    for found in filter(None, (_LEFT_OUT.fullmatch(line.text) for line in lines)):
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
