"""A hook that records and scopes a unittest run, whichever runner and result class it uses."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from .journal import attempt
from .recording import Recording

__unittest = True  # unittest leaves the frames of such modules out of its tracebacks.
_NO_TESTS = 5


def attach(unittest: Any) -> None:
    start_program, run_suite = unittest.TestProgram.__init__, unittest.TestSuite.run
    run: Any = None

    def begin(program: Any) -> Any:
        from .unittest_run import UnittestRun

        return UnittestRun(unittest, program)

    def recorded(program: Any, work: Callable[[], Any]) -> Any:
        nonlocal run
        run = attempt(begin, program)
        try:
            return work()
        finally:
            if run is not None:
                attempt(run.close)
            run = None

    @functools.wraps(start_program)
    def program(self: Any, *arguments: Any, **options: Any) -> None:
        __tracebackhide__ = True
        if Recording.current is not None:
            start_program(self, *arguments, **options)
            return

        def work() -> None:
            try:
                start_program(self, *arguments, **options)
            except SystemExit as stop:
                if stop.code == _NO_TESTS and run is not None and run.recording.narrowing.narrows:
                    stop.code = 0
                raise

        recorded(self, work)

    @functools.wraps(run_suite)
    def suite(self: Any, result: Any, *arguments: Any, **options: Any) -> Any:
        __tracebackhide__ = True

        def work() -> Any:
            __tracebackhide__ = True
            if run is None or run.listener is not None:
                return run_suite(self, result, *arguments, **options)
            attempt(run.starting, self, result)
            returned = run_suite(self, result, *arguments, **options)
            attempt(run.finished)
            return returned

        return recorded(None, work) if Recording.current is None else work()

    unittest.TestProgram.__init__, unittest.TestSuite.run = program, suite
