"""Record what unittest tells its result object."""

from __future__ import annotations

import functools
import re
from typing import Any

from .journal import attempt
from .patches import Patches
from .recording import Recording
from .uncaught import record_captured

__unittest = True  # unittest leaves the frames of such modules out of its tracebacks.
_TITLE = re.compile(r"(\S+) \(([^()]+)\)(.*)")


def name_of(test: Any) -> str:
    """Return the dotted name that `logs/unittest_report.py` reads from a test's heading."""
    found = _TITLE.match(str(test))
    if not found:
        return str(test.id())
    method, owner, subtest = found.groups()
    # Python 3.11 added the method's name to the class's.
    return _plain(owner if owner.endswith(f".{method}") else f"{owner}.{method}") + subtest


def module_of(test: Any) -> str:
    """Return the module, if this test only stands in for one that failed to import or skipped itself."""
    if type(test).__module__ != "unittest.loader":
        return ""
    return str(getattr(test, "firstbad_module", test._testMethodName))


def _plain(name: str) -> str:
    return name[len("__main__.") :] if name.startswith("__main__.") else name


def _class_name(kind: type) -> str:
    return f"{kind.__module__}.{kind.__qualname__}"


class ResultListener:
    def __init__(self, recording: Recording, unittest: Any, result: Any) -> None:
        self.recording, self.result = recording, result
        self.patches = Patches()
        self.settled: set[str] = set()
        """The tests and fixtures that have had a result since they were entered."""
        self.subtest_failed = False
        for method, record in {
            "startTest": self._started,
            "stopTest": self._stopped,
            "addSuccess": functools.partial(self._ended, "passed"),
            "addSkip": functools.partial(self._ended, "skipped"),
            "addExpectedFailure": functools.partial(self._ended, "xfailed"),
            "addUnexpectedSuccess": self._passed_unexpectedly,
            "addError": self._failed,
            "addFailure": self._failed,
            "addSubTest": self._subtest,
        }.items():
            self.patches.wrap(result, method, functools.partial(self._hear, record))
        for method, fixture in {
            "_handleModuleFixture": self._module_to_set_up,
            "_handleClassSetUp": self._class_to_set_up,
            "_tearDownPreviousClass": self._class_to_tear_down,
            "_handleModuleTearDown": self._module_to_tear_down,
        }.items():
            self.patches.wrap(unittest.TestSuite, method, functools.partial(self._fixture, fixture))

    def close(self) -> None:
        self.patches.undo()
        if getattr(self.result, "failfast", False) and self.result.shouldStop:
            self.recording.write("gave up", int(self.subtest_failed))

    def _hear(self, record: Any, method: Any, *arguments: Any, **options: Any) -> Any:
        returned = method(*arguments, **options)
        attempt(record, *arguments, *options.values())
        return returned

    def _check(self, test: Any) -> tuple[str, str, str]:
        """Return the kind of check, its name, and the name of its test if it is a subtest."""
        if module_of(test):
            return "group", module_of(test), ""
        if type(test).__name__ == "_SubTest":
            return "subtest", name_of(test), name_of(test.test_case)
        return "group" if type(test).__name__ == "_ErrorHolder" else "test", name_of(test), ""

    def _started(self, test: Any) -> None:
        kind, name, _ = self._check(test)
        self.settled.discard(name)
        self.recording.write("enter", kind, name)

    def _stopped(self, test: Any) -> None:
        kind, name, _ = self._check(test)
        # unittest gives no result for a test that skipped one of its subtests.
        if name not in self.settled and f"{name} in part" in self.settled:
            self.recording.result("passed", kind, name)
        self.recording.write("leave", name)

    def _ended(self, outcome: str, test: Any, *_: Any) -> None:
        kind, name, parent = self._check(test)
        self.settled.add(f"{parent} in part" if parent else name)
        self.recording.result(outcome, kind, name, parent)

    def _failed(self, test: Any, error: Any) -> None:
        kind, name, parent = self._check(test)
        self.settled.add(parent or name)
        text = self.result._exc_info_to_string(error, getattr(test, "test_case", test) if parent else test)
        self.recording.failure(kind, name, parent, name_of(test), "", text)
        record_captured(name, error[1])

    def _passed_unexpectedly(self, test: Any) -> None:
        self.settled.add(name_of(test))
        self.recording.failure("test", name_of(test), "", "", "Unexpected success", "")

    def _subtest(self, test: Any, subtest: Any, error: Any) -> None:
        if error is None:
            self.recording.result("passed", *self._check(subtest))
        else:
            self.subtest_failed = True
            self._failed(subtest, error)

    def _fixture(self, which: Any, handle: Any, suite: Any, *arguments: Any) -> Any:
        """Call one of the suite's methods that may run a fixture, which is then a check of its own."""
        name = attempt(which, *arguments[:-1]) if arguments[-1] is self.result else None
        if not name:
            return handle(suite, *arguments)
        name = _plain(name)
        self.settled.discard(name)
        attempt(self.recording.write, "enter", "group", name)
        returned = handle(suite, *arguments)
        if name not in self.settled:
            attempt(self.recording.result, "passed", "group", name)
        attempt(self.recording.write, "leave", name)
        return returned

    @property
    def _previous(self) -> Any:
        return getattr(self.result, "_previousTestClass", None)

    def _runs_fixtures(self, kind: Any) -> bool:
        if kind is None or kind.__module__ == "unittest.loader":
            return False
        return not getattr(self.result, "_moduleSetUpFailed", False)

    def _module_to_set_up(self, test: Any) -> str | None:
        module = type(test).__module__
        is_new = module not in ("unittest.loader", getattr(self._previous, "__module__", None))
        return f"{module}.setUpModule" if is_new else None

    def _module_to_tear_down(self) -> str | None:
        return f"{self._previous.__module__}.tearDownModule" if self._runs_fixtures(self._previous) else None

    def _class_to_set_up(self, test: Any) -> str | None:
        kind = type(test)
        if (
            kind is self._previous
            or not self._runs_fixtures(kind)
            or getattr(kind, "__unittest_skip__", False)
        ):
            return None
        return f"{_class_name(kind)}.setUpClass"

    def _class_to_tear_down(self, test: Any) -> str | None:
        kind = self._previous
        if kind is type(test) or not self._runs_fixtures(kind):
            return None
        if getattr(kind, "__unittest_skip__", False) or getattr(kind, "_classSetupFailed", False):
            return None
        return f"{_class_name(kind)}.tearDownClass"
