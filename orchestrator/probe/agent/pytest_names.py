"""pytest's nodes are given the names of checks."""

from __future__ import annotations

import os
from typing import Any


class Namer:
    """Checks are named as pytest prints them, from the folder in which it was started."""

    def __init__(self, config: Any) -> None:
        self.config = config
        self.folder = os.getcwd()
        self._files: dict[str, str] = {}

    @property
    def root(self) -> str:
        return str(getattr(self.config, "rootpath", None) or self.config.rootdir)

    def __call__(self, nodeid: str) -> str:
        # Each file is looked up once, before its tests have had a chance to replace `os.path`.
        file, colons, inside = nodeid.partition("::")
        if file not in self._files:
            same = self.root == self.folder
            self._files[file] = file if same else self.of_path(os.path.join(self.root, file))
        return self._files[file] + colons + inside

    def of_path(self, path: Any) -> str:
        return os.path.relpath(os.path.join(self.folder, str(path)), self.folder)

    def of_collector(self, collector: Any) -> str:
        name = self(collector.nodeid)
        # Before pytest 8, a package has the name of its `__init__.py`.
        if type(collector).__name__ == "Package" and os.path.basename(name) == "__init__.py":
            name = os.path.dirname(name)
        return name or "."
