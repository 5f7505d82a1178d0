"""One end of a blame, as the user typed it. Its kind is decided here, once."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from orchestrator.catalog.work_tree import DEEPEN, WorkTree
from orchestrator.model.errors import BadInput, nearest
from orchestrator.model.finding import Finding
from orchestrator.model.machine import is_image_file
from orchestrator.model.probe import Probe
from orchestrator.spec.dates import read_date
from orchestrator.spec.freezes.freeze import Freeze
from orchestrator.spec.freezes.pip_lines import are_pins, read_pins
from orchestrator.spec.text import exists
from orchestrator.spec.values import image_value

_LONGEST = 255


@dataclass(frozen=True)
class Revision:
    commit: str


@dataclass(frozen=True)
class ImageName:
    reference: str


@dataclass(frozen=True)
class Side:
    text: str
    value: datetime | Path | Revision | ImageName | Probe | Freeze
    """A path is that of a freeze, a lock, a pasted report or an environment. A freeze holds typed pins."""

    @property
    def commit(self) -> str | None:
        return self.value.commit if isinstance(self.value, Revision) else None

    @property
    def is_today(self) -> bool:
        return self.text == "today" and isinstance(self.value, datetime)


def read_side(text: str, tree: WorkTree | None, find: Callable[[str], Probe | Finding]) -> Side:
    """Read a side. A text that can be a path, a date, an image or a probe's id is that, and not a revision.

    `find` looks the start of an id up in the store.
    """
    if not text.strip() or not text.isprintable() or (len(text) > _LONGEST and not are_pins(text)):
        raise BadInput(
            "Give each environment as a date, pins, a path, an image or an id. Put pasted text in a file."
        )
    if exists(Path(text)) and not is_image_file(text):
        return Side(text, Path(text))
    if are_pins(text):
        # Some repositories tag their releases as `name==1.0`.
        commit = tree and tree.history.resolve(text)
        return Side(text, Revision(commit) if commit else read_pins(text))
    refusal = None
    try:
        if day := read_date(text):
            return Side(text, day)
    except BadInput as error:
        refusal = error  # It may still be a tag, such as 2024-06.
    if not refusal and (":" in text or is_image_file(text) or re.fullmatch(r"\d\d\.\d\d", text)):
        return Side(text, ImageName(image_value(text.removeprefix("image:"))))
    if re.fullmatch(r"[0-9a-f]{4,12}", text):
        try:
            stored = find(text)
        except BadInput as error:
            refusal = None if tree and tree.is_shallow else error
        else:
            if not isinstance(stored, Probe) or not stored.lock:
                raise BadInput(f"{text} is not a probe that had an environment.")
            return Side(text, stored)
    if tree and (commit := tree.history.resolve(text)):
        return Side(text, Revision(commit))
    revision = advice = ""
    if tree:
        revision, advice = f"a revision in {tree.top}, ", nearest(text, tree.names())
        advice = (
            f" This clone is shallow, so it may lack that commit. {DEEPEN}" if tree.is_shallow else advice
        )
    raise refusal or BadInput(
        f"There is no file or folder called {text}, and it is not {revision}a date such as 2025-06-01, "
        f"pins such as numpy==1.26.4, an image with its tag, or a probe's id.{advice}"
    )
