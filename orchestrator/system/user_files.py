"""Write to the user's own files: all of them or none, and only if they are as they were when the job read them."""

import os
import shutil
import signal
import stat
from collections.abc import Iterable, Mapping
from pathlib import Path

from orchestrator.model.errors import BadInput

_DRAFT = ".{}.firstbad"
"""A draft has a fixed name, so that the next write removes one that a kill left behind."""


def why_not_writable(path: Path, project: Path | None = None) -> str:
    """Say why a file must be left alone, in words that follow its name. Without a `project`, it may lie anywhere."""
    real = path.resolve()
    if project:
        top = project.resolve()
        inner = (folder for folder in real.parents if top in folder.parents)
        if top not in real.parents or any((folder / ".git").exists() for folder in inner):
            return "lies outside the project"
    if path.exists() and not real.is_file():
        return "is not an ordinary file"
    for place in filter(Path.exists, (real, real.parent)):
        # Root may write anything, so the mode is asked too.
        if not (os.access(place, os.W_OK) and place.stat().st_mode & stat.S_IWUSR):
            return "is read-only" if place == real else "is in a read-only folder"
    return ""


class UserFiles:
    def __init__(self, paths: Iterable[Path]) -> None:
        self.contents = {path: path.read_bytes() for path in paths if path.is_file()}

    def write(self, new: Mapping[Path, bytes]) -> list[Path]:
        """Replace those of the files that differ, and return them. A file that did not exist is made."""
        changed = [path for path, data in new.items() if data != self.contents.get(path)]
        for path in changed:
            if reason := why_not_writable(path):
                raise BadInput(f"{path} {reason}, so nothing was written.")
        try:
            renamed = {path: _prepare(path, new[path]) for path in changed}
            self._refuse_changes(changed)
            self._swap(new, renamed)
        finally:
            for path in changed:
                _draft_of(path).unlink(missing_ok=True)
        return changed

    def _refuse_changes(self, changed: Iterable[Path]) -> None:
        for path in (*self.contents, *changed):
            if (path.read_bytes() if path.is_file() else None) != self.contents.get(path):
                raise BadInput(
                    f"{path} changed while the tests ran, so nothing was written. "
                    "Run the command again: the results that still apply are reused."
                )

    def _swap(self, new: Mapping[Path, bytes], renamed: Mapping[Path, bool]) -> None:
        begun = []
        before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT, signal.SIGTERM, signal.SIGHUP})
        try:
            for path, by_rename in renamed.items():
                begun.append(path)
                _put(path, new[path], by_rename=by_rename)
        except BaseException:
            for path in begun:
                if (old := self.contents.get(path)) is None:
                    path.resolve().unlink(missing_ok=True)
                elif path.read_bytes() != old:
                    _put(path, old, by_rename=_prepare(path, old))
            raise
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, before)


def _draft_of(path: Path) -> Path:
    real = path.resolve()
    return real.with_name(_DRAFT.format(real.name))


def _prepare(path: Path, data: bytes) -> bool:
    """Write a draft beside a file, and return whether it could be given that file's owner and group."""
    draft, old = _draft_of(path), path.stat() if path.exists() else None
    draft.unlink(missing_ok=True)
    draft.touch(0o600 if old else 0o666, exist_ok=False)
    with draft.open("wb") as file:
        file.write(data)
        file.flush()
        os.fsync(file.fileno())
    if old:
        try:
            os.chown(draft, old.st_uid, old.st_gid)
        except OSError:
            return False
        shutil.copystat(path, draft)
        os.utime(draft)
    return True


def _put(path: Path, data: bytes, *, by_rename: bool) -> None:
    if by_rename:
        _draft_of(path).replace(path.resolve())
    else:
        path.write_bytes(data)
