"""One run of unittest loads its modules, drops what the scope leaves out, and runs the rest."""

from __future__ import annotations

import fnmatch
import os
import sys
from collections.abc import Callable, Iterator
from typing import Any

from .journal import attempt
from .patches import Patches
from .recording import Recording
from .unittest_results import ResultListener, module_of, name_of

__unittest = True  # unittest leaves the frames of such modules out of its tracebacks.


class UnittestRun:
    def __init__(self, unittest: Any, program: Any) -> None:
        """`program` is the `unittest.main` that is starting, if the run has one."""
        self.unittest, self.program = unittest, program
        self.recording = Recording("unittest")
        self.listener: ResultListener | None = None
        self.importing = 0
        self.reported = False
        self.patches = Patches()
        if program is not None:
            self.patches.wrap(unittest.TestLoader, "_find_test_path", self._load_file)
            self.patches.wrap(unittest.TestLoader, "loadTestsFromName", self._load_name)

    @property
    def busy(self) -> bool:
        """Return whether it is a test or its module that loads tests now."""
        return self.listener is not None or self.importing > 0

    def starting(self, suite: Any, result: Any) -> None:
        self.listener = ResultListener(self.recording, self.unittest, result)
        narrowing = self.recording.narrowing
        if narrowing.narrows:
            self._select(suite)
        if narrowing.keep_going:
            result.failfast = False
        tests = list(self._tests(suite))
        self.recording.write("planned", len(tests))
        for module in {type(test).__module__ for test in tests} - {"__main__", "unittest.loader", "doctest"}:
            self.recording.result("passed", "group", module)

    def finished(self) -> None:
        listener, self.listener, self.reported = self.listener, None, True
        if listener is not None:
            listener.close()

    def close(self) -> None:
        if self.listener is not None:
            self.listener.patches.undo()
        self.patches.undo()
        self.recording.close(self.reported and self.listener is None)

    def _tests(self, suite: Any) -> Iterator[Any]:
        for test in suite._tests:
            if isinstance(test, self.unittest.BaseTestSuite):
                yield from self._tests(test)
            elif test is not None:
                yield test

    def _select(self, suite: Any) -> None:
        kept = []
        for test in suite._tests:
            if isinstance(test, self.unittest.BaseTestSuite):
                self._select(test)
                kept.append(test)
            elif module_of(test):
                if self.recording.narrowing.enters(module_of(test)):
                    kept.append(test)
            elif self.recording.narrowing.runs(name_of(test)):
                kept.append(test)
        suite._tests = kept

    def _load_file(self, find: Any, loader: Any, path: str, pattern: str, *more: Any, **options: Any) -> Any:
        def load() -> Any:
            return find(loader, path, pattern, *more, **options)

        module = None if self.busy else attempt(_module_at, loader, path, pattern)
        if not module:
            return load()

        def is_found(parts: tuple[str, ...]) -> bool:
            files = (os.path.join(loader._top_level_dir, *parts[: n + 1]) + ".py" for n in range(len(parts)))
            return any(_module_at(loader, file, pattern) for file in files)

        if attempt(self._leaves_out, module, is_found):
            return None, False
        # A package's `load_tests` may discover the modules within it.
        return self._import(module, load) if path.endswith(".py") else self._loaded(module, load())

    def _load_name(self, load: Any, loader: Any, name: str, module: Any = None) -> Any:
        imported = None if self.busy or module is not None else attempt(_module_in, name)
        if not imported:
            return load(loader, name, module)

        def is_named(parts: tuple[str, ...]) -> bool:
            named = map(_module_in, getattr(self.program, "testNames", None) or ())
            return any(f"{'.'.join(parts)}.".startswith(f"{name}.") for name in named)

        if attempt(self._leaves_out, imported, is_named):
            return loader.suiteClass()
        suite = self._import(imported, lambda: load(loader, name, module))
        if imported not in sys.modules:
            attempt(self._name_in_full, suite, imported)
        return suite

    def _name_in_full(self, suite: Any, module: str) -> None:
        """unittest knows a named module that it could not import only by the last part of its name."""
        for test in filter(module_of, self._tests(suite)):
            test.firstbad_module = module

    def _leaves_out(self, module: str, has_own_module: Callable[[tuple[str, ...]], bool]) -> bool:
        """Return whether a module need not be imported. A test from outside the suite could come by any."""
        narrowing = self.recording.narrowing
        if narrowing.excludes(module):
            return True
        return not narrowing.enters(module) and all(map(has_own_module, narrowing.only))

    def _import(self, module: str, load: Callable[[], Any]) -> Any:
        attempt(self.recording.write, "enter", "group", module)
        self.importing += 1
        try:
            loaded = load()
        except SystemExit:
            if self.reported:  # The module has run the tests itself, and exits with their result.
                attempt(self.recording.write, "leave", module)
            raise
        finally:
            self.importing -= 1
        attempt(self.recording.write, "leave", module)
        return self._loaded(module, loaded)

    def _loaded(self, module: str, loaded: Any) -> Any:
        if module in sys.modules and attempt(self.recording.narrowing.enters, module):
            attempt(self.recording.result, "passed", "group", module)
        return loaded


def _module_at(loader: Any, path: str, pattern: str) -> str | None:
    """Return the module or package that discovery would import for this path."""
    is_test = path.endswith(".py") and fnmatch.fnmatch(os.path.basename(path), pattern)
    if os.path.isfile(path if is_test else os.path.join(path, "__init__.py")):
        return str(loader._get_name_from_path(path))
    return None


def _module_in(name: str) -> str | None:
    """Return the module that a name such as `tests.test_a.Sums` starts with, if the working folder has it."""
    parts = name.split(".")
    for count in range(len(parts), 0, -1):
        path = os.path.join(*parts[:count])
        if os.path.isfile(path + ".py") or os.path.isdir(path):
            return ".".join(parts[:count])
    return None
