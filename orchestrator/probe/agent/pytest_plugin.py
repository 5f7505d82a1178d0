"""A plugin that records each result of a pytest run. It works from pytest 4.6 on."""

from __future__ import annotations

from collections.abc import Generator
from typing import Any

from _pytest.config import hookimpl

from . import pytest_wording as wording
from .journal import attempt, guarded
from .pytest_names import Namer
from .pytest_scope import scope_plugin
from .recording import Recording
from .uncaught import record_captured

_INTERNAL_ERROR = 3


def attach(module: Any) -> None:
    """Register the plugin directly, since `-p` and PYTEST_PLUGINS would reach the runs that tests start."""
    get_config = module.get_config

    def with_plugin(*arguments: Any, **options: Any) -> Any:
        config = get_config(*arguments, **options)
        if Recording.current is None:
            attempt(config.pluginmanager.register, RecordingPlugin(config), "firstbad")
        return config

    module.get_config = with_plugin


class RecordingPlugin:
    def __init__(self, config: Any) -> None:
        self.config = config
        self.name = Namer(config)
        self.recording: Any = None
        self.controls_workers = False
        self.reported = True
        self.collected = self.collection_failed = False
        self.broken_conftest = ""
        self.tests_run = 0
        self.error: BaseException | None = None
        """The next report is about this exception."""
        self.subtest_error: BaseException | None = None
        self.subtest_stopped = False

    @hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_load_initial_conftests(self, args: list[str]) -> Generator[None, Any, None]:
        attempt(self._begin, args)
        outcome = yield
        if outcome.excinfo and self.broken_conftest:
            attempt(self._initial_conftest_failed, outcome.excinfo[1])

    def _begin(self, args: list[str]) -> None:
        manager = self.config.pluginmanager
        self.recording = Recording("pytest")
        self.config.add_cleanup(lambda: attempt(self.recording.close, self.reported))
        manager.register(scope_plugin(self.recording.narrowing, self.name), "firstbad-scope")
        # firstbad passes this option for the log's sake, and only the terminal plugin knows it.
        if manager.is_blocked("terminal") and "-rap" in args:
            args.remove("-rap")
        # It passes this one too, which is unknown under `-p no:subtests`.
        if "verbosity_subtests" not in self.config._parser._inidict:
            self.config._parser.addini("verbosity_subtests", "Set by firstbad.")
        load, loaded = manager._importconftest, set()

        def import_conftest(path: Any, *arguments: Any, **options: Any) -> Any:
            __tracebackhide__ = True
            if path in loaded:
                return load(path, *arguments, **options)
            name = attempt(self.name.of_path, path)
            attempt(self.recording.write, "enter", "group", name)
            try:
                module = load(path, *arguments, **options)
            except BaseException as error:
                attempt(self._conftest_raised, name, type(error).__name__)
                raise
            loaded.add(path)
            attempt(self.recording.result, "passed", "group", name)
            attempt(self.recording.write, "leave", name)
            return module

        manager._importconftest = import_conftest

    def _conftest_raised(self, name: str, error: str) -> None:
        if error == "ConftestImportFailure":
            self.broken_conftest = name
        elif error == "Skipped":
            self.recording.result("skipped", "group", name)
        else:
            return
        self.recording.write("leave", name)

    def _initial_conftest_failed(self, error: BaseException) -> None:
        text = wording.conftest_text(error)
        self.recording.failure("group", self.broken_conftest, "", "conftest.py", "", text)

    @hookimpl(tryfirst=True)
    @guarded
    def pytest_sessionstart(self) -> None:
        self.controls_workers = self.config.pluginmanager.has_plugin("dsession")
        if self.controls_workers:
            self.recording.show()
        if hasattr(self.config, "workerinput") or hasattr(self.config, "slaveinput"):
            self.recording.write("worker")

    @hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_make_collect_report(self, collector: Any) -> Generator[None, Any, None]:
        name = attempt(self._collecting, collector)
        outcome = yield
        if name and not outcome.excinfo:
            attempt(self._collected, name, collector, outcome.get_result())

    def _collecting(self, collector: Any) -> str:
        name = self.name.of_collector(collector)
        self.recording.write("enter", "group", name)
        return name

    def _collected(self, name: str, collector: Any, report: Any) -> None:
        if report.failed:
            self.collection_failed = True
            error = getattr(getattr(report, "call", None), "excinfo", None)
            wording.keep_stack(self.config, report, error, collector.repr_failure)
            self._failed("group", self.broken_conftest or name, "", report)
            self.broken_conftest = ""
        elif self.recording.narrowing.enters(name):
            self.recording.result(report.outcome, "group", name)
        self.recording.write("leave", name)

    @guarded
    def pytest_collectreport(self, report: Any) -> None:
        if self.controls_workers and report.failed:
            self._failed("echo", self.name(report.nodeid), "", report)

    @guarded
    def pytest_deselected(self, items: list[Any]) -> None:
        for name in filter(self.recording.narrowing.runs, (self.name(item.nodeid) for item in items)):
            self.recording.result("skipped", "test", name)

    @guarded
    def pytest_collection_modifyitems(self) -> None:
        self.collected = True

    @guarded
    def pytest_collection_finish(self, session: Any) -> None:
        self.recording.write("planned", len(session.items))

    @hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_protocol(self, item: Any) -> Generator[None, Any, None]:
        name = attempt(self._starting, item)
        outcome = yield
        self.error = self.subtest_error = None
        if not outcome.excinfo:
            attempt(lambda: self.recording.write("leave", name))

    def _starting(self, item: Any) -> str:
        self.tests_run += 1
        name = self.name(item.nodeid)
        self.recording.write("enter", "test", name)
        return name

    @hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self, item: Any, call: Any) -> Generator[None, Any, None]:
        outcome = yield
        if not outcome.excinfo:
            attempt(self._made_report, item, call, outcome.get_result())

    def _made_report(self, item: Any, call: Any, report: Any) -> None:
        self.error = call.excinfo.value if report.failed and call.excinfo else None
        if self.error is not None:
            render = item.repr_failure if call.when == "call" else item._repr_failure_py
            wording.keep_stack(self.config, report, call.excinfo, render)
            record_captured(self.name(report.nodeid), self.error, report.capstderr)

    @hookimpl(trylast=True)
    @guarded
    def pytest_runtest_logreport(self, report: Any) -> None:
        error, self.error = self.error, None
        test = self.name(report.nodeid)
        subtest = wording.subtest(report)
        kind, name, parent = ("subtest", f"{test} {subtest}", test) if subtest else ("test", test, "")
        if report.failed and not subtest:
            repeats_subtest = error is not None and error is self.subtest_error
            if repeats_subtest or wording.counts_subtests(report):
                kind = "echo"
            elif report.when == "???":  # xdist and pytest-forked say so of a process that died.
                kind = "crash"
        if self.controls_workers and kind != "crash":
            # The worker has recorded the result. The controller words a failure as the log does.
            if not report.failed:
                return
            kind = "echo"
        if report.failed:
            self._failed(kind, name, parent, report)
            if subtest:
                self.subtest_error = error
                self.subtest_stopped = bool(self.config.pluginmanager.get_plugin("session").shouldfail)
        elif report.outcome == "rerun":
            self.recording.write("again", test)
        elif report.skipped:
            self.recording.result("xfailed" if hasattr(report, "wasxfail") else "skipped", kind, name, parent)
        elif report.when == "call":
            self.recording.result("passed", kind, name, parent)

    def _failed(self, kind: str, name: str, parent: str, report: Any) -> None:
        title = report.head_line or "test session"
        summary = wording.summary(self.config, report, self.name(report.nodeid))
        self.recording.failure(kind, name, parent, title, summary, wording.text_of(report))

    @hookimpl(tryfirst=True)
    @guarded
    def pytest_sessionfinish(self, session: Any, exitstatus: int) -> None:
        self.reported = exitstatus != _INTERNAL_ERROR
        if self.recording.narrowing.keep_going or self.config.option.collectonly:
            return
        workers = self.config.pluginmanager.get_plugin("dsession")
        stopped = session.shouldfail or getattr(workers, "shouldstop", False)
        if stopped or (session.shouldstop and getattr(self.config.option, "stepwise", False)):
            unseen = self.subtest_stopped or not (self.collected or self.controls_workers)
            self.recording.write("gave up", int(unseen))
        elif self.collection_failed and not self.tests_run and exitstatus == 2:
            self.recording.write("gave up", 0)
