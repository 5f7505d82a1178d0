"""Keep a table up to date inside one of the user's files, such as a README."""

import shutil
import tempfile
from pathlib import Path

from orchestrator.model.errors import BadInput

START = "<!-- firstbad:start -->"
END = "<!-- firstbad:end -->"


def update_between_markers(path: Path, markdown: str) -> None:
    """Replace what lies between the two markers. The rest of the file keeps its bytes."""
    target = path.resolve()
    try:
        old = target.read_bytes()
    except OSError as error:
        raise BadInput(f"Cannot read {path}: {error.strerror}.") from error
    start, end = START.encode(), END.encode()
    if old.count(start) != 1 or old.count(end) != 1 or old.index(end) < old.index(start):
        raise BadInput(
            f"{path} must hold {START} and then {END}, once each. Put them where the table belongs."
        )
    head, tail = old[: old.index(start) + len(start)], old[old.index(end) :]
    ending = b"\r\n" if old.partition(b"\n")[0].endswith(b"\r") else b"\n"
    body = ending.join([b"", b"", *markdown.strip().encode().splitlines(), b"", b""])
    try:
        with tempfile.TemporaryDirectory(dir=target.parent, prefix=".firstbad-") as folder:
            draft = Path(folder, target.name)
            draft.write_bytes(head + body + tail)
            shutil.copymode(target, draft)
            draft.replace(target)
    except OSError as error:
        raise BadInput(f"Cannot write {path}: {error.strerror}.") from error
