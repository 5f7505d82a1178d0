"""A copy of a project for uv to work in, since a build or a lock writes into the project's folder."""

import shutil
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from orchestrator.spec import files
from orchestrator.system import stand_in_repository


@dataclass
class ProjectCopy:
    scratch: Path
    without: Collection[Path]
    """Folders that are not to be copied."""
    _copied: set[Path] = field(default_factory=set)

    def path(self, place: Path) -> Path:
        # The copy keeps the whole path, so that `../common` leads to the copy of that.
        return self.scratch / place.relative_to(place.anchor)

    def add(self, place: Path) -> Path:
        """Copy a project's folder or one file, and return where it went."""
        if place not in self._copied:
            self._copied.add(place)
            found = files.project_files(place, self.without) if place.is_dir() else None
            top, contents = (found.top, found.contents) if found else (place, {"": place.resolve()})
            for name, content in contents.items():
                copy = self._cleared(top / name)
                if isinstance(content, str):
                    copy.write_text(content)
                else:
                    shutil.copy(content, copy, follow_symlinks=False)
            stand_in_repository.restore(self.path(top), for_build=True)
        return self.path(place)

    def put(self, contents: Mapping[Path, bytes]) -> None:
        for path, data in contents.items():
            self._cleared(path).write_bytes(data)

    def _cleared(self, path: Path) -> Path:
        copy = self.path(path)
        copy.parent.mkdir(parents=True, exist_ok=True)
        copy.unlink(missing_ok=True)
        return copy
