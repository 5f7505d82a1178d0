"""A plugin that makes pytest keep to the probe's scope."""

from __future__ import annotations

import os
from collections.abc import Generator
from typing import Any

import _pytest
from _pytest.config import hookimpl

from .journal import attempt, guarded
from .narrowing import Narrowing
from .pytest_names import Namer

_TESTS_FAILED, _NO_TESTS = 1, 5


def scope_plugin(narrowing: Narrowing, name: Namer) -> ScopePlugin:
    kind = _BeforePytest7 if _pytest.__version__.startswith(("4.", "5.", "6.")) else _SincePytest7
    return kind(narrowing, name)


class ScopePlugin:
    def __init__(self, narrowing: Narrowing, name: Namer) -> None:
        self.narrowing, self.name = narrowing, name
        self.failed = False

    @hookimpl(tryfirst=True)
    @guarded
    def pytest_cmdline_main(self, config: Any) -> None:
        if self.narrowing.keep_going:
            config.option.maxfail = 0
            config.option.continue_on_collection_errors = True
            config.option.stepwise = config.option.stepwise_skip = False

    @hookimpl(hookwrapper=True)
    def pytest_collection(self) -> Generator[None, Any, None]:
        attempt(self._drop_arguments)
        yield

    def _drop_arguments(self) -> None:
        """Drop `file::test` if the file is left out, or pytest would complain that the test is missing."""
        config = self.name.config
        if not config.pluginmanager.has_plugin("dsession"):
            config.args = [word for word in config.args if not self.ignores(str(word).partition("::")[0])]

    def ignores(self, path: Any) -> bool | None:
        if not self.narrowing.narrows:
            return None
        whole = os.path.abspath(os.path.join(self.name.folder, str(path)))
        # Outside the root folder, a node id is not made from the path.
        if not whole.startswith(self.name.root.rstrip("/") + "/") or not os.path.exists(whole):
            return None
        if os.path.basename(whole) == "__init__.py":
            whole = os.path.dirname(whole)
        # A folder above the one that pytest was started in holds names that do not start with its own.
        if (self.name.folder + "/").startswith(whole + "/"):
            return None
        return None if self.narrowing.enters(self.name.of_path(whole)) else True

    @hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_collection_modifyitems(self, items: list[Any]) -> Generator[None, Any, None]:
        yield
        attempt(self._select, items)

    def _select(self, items: list[Any]) -> None:
        if self.narrowing.narrows:
            items[:] = [item for item in items if self.narrowing.runs(self.name(item.nodeid))]

    @guarded
    def pytest_sessionstart(self) -> None:
        # A part of the suite cannot cover what the whole does.
        coverage = self.name.config.pluginmanager.get_plugin("_cov")
        if coverage and self.narrowing.narrows:
            coverage.options.cov_fail_under = 0

    @hookimpl(trylast=True)
    @guarded
    def pytest_runtest_logreport(self, report: Any) -> None:
        self.failed |= report.failed

    @guarded
    def pytest_collectreport(self, report: Any) -> None:
        self.failed |= report.failed

    def pytest_keyboard_interrupt(self) -> None:
        self.failed = True  # `pytest.exit` comes this way, and may choose any code.

    @guarded
    def pytest_sessionfinish(self, session: Any) -> None:
        # A plugin may fail a run for what it lacks as a whole, which says nothing of the tests that were asked for.
        is_about_the_whole = self.narrowing.only and session.exitstatus == _TESTS_FAILED and not self.failed
        if is_about_the_whole or (self.narrowing.narrows and session.exitstatus == _NO_TESTS):
            session.exitstatus = 0


class _SincePytest7(ScopePlugin):
    @hookimpl(tryfirst=True)
    @guarded
    def pytest_ignore_collect(self, collection_path: Any) -> bool | None:
        return self.ignores(collection_path)


class _BeforePytest7(ScopePlugin):
    @hookimpl(tryfirst=True)
    @guarded
    def pytest_ignore_collect(self, path: Any) -> bool | None:
        return self.ignores(path)
