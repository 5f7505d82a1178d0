"""Write to the user's own files: all of them or none, and only if they are as they were when the job read them."""

import os
import shutil
import signal
from collections.abc import Iterable, Mapping
from pathlib import Path

from orchestrator.model.errors import BadInput

_DRAFT = ".{}.firstbad"
"""A draft has a fixed name, so that the next write removes one that a kill left behind."""


class UserFiles:
    def __init__(self, paths: Iterable[Path]) -> None:
        self.contents = {path: path.read_bytes() for path in paths if path.is_file()}

    def write(self, new: Mapping[Path, bytes]) -> list[Path]:
        """Replace those of the files that differ, and return them."""
        changed = [path for path, data in new.items() if data != self.contents[path]]
        drafts = {path: path.resolve().with_name(_DRAFT.format(path.name)) for path in changed}
        try:
            for path, draft in drafts.items():
                draft.unlink(missing_ok=True)
                with draft.open("xb") as file:
                    file.write(new[path])
                    file.flush()
                    os.fsync(file.fileno())
            self._refuse_changes()
            for path, draft in drafts.items():
                shutil.copymode(path, draft)
            self._swap(drafts)
        finally:
            for draft in drafts.values():
                draft.unlink(missing_ok=True)
        return changed

    def _refuse_changes(self) -> None:
        for path, data in self.contents.items():
            if not path.is_file() or path.read_bytes() != data:
                raise BadInput(
                    f"{path} changed while the tests ran, so nothing was written. "
                    "Run the command again: the results that still apply are reused."
                )

    def _swap(self, drafts: Mapping[Path, Path]) -> None:
        done = []
        before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT, signal.SIGTERM})
        try:
            for path, draft in drafts.items():
                draft.replace(path.resolve())
                done.append(path)
        except BaseException:
            for path in done:
                drafts[path].write_bytes(self.contents[path])
                shutil.copymode(path, drafts[path])
                drafts[path].replace(path.resolve())
            raise
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, before)
