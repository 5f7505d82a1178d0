"""Read uv's `exclude-newer`, with which a project keeps out releases that may yet turn out to be poisoned."""

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta
from typing import Any

from packaging.utils import canonicalize_name
from pydantic import TypeAdapter

from orchestrator.model.errors import BadInput
from orchestrator.model.recipe import CutOff

_UNITS = {
    "weeks": "w|wks?|weeks?",
    "days": "d|days?",
    "hours": "h|hrs?|hours?",
    "minutes": "m|mins?|minutes?",
    "seconds": "s|secs?|seconds?",
}
_DURATION = re.compile(
    "[+-]?"
    + "".join(rf"(?:(?P<{unit}>\d+(?:\.\d+)?) *(?:{words}),? *)?" for unit, words in _UNITS.items())
    + "(?:ago)?"
)


def read_cut_off(settings: Sequence[dict[str, Any]], indexes: dict[str, object]) -> CutOff:
    """Return the cut-off. `settings` are uv's, highest precedence first; `indexes` have one of their own."""
    now = datetime.now(UTC)
    tables = [table for file in settings for table in (file, file.get("pip", {}))]
    given = [os.environ.get("UV_EXCLUDE_NEWER") or None, *(table.get("exclude-newer") for table in tables)]
    packages = dict[str, datetime | None]()
    for table in reversed(tables):
        if not isinstance(listed := table.get("exclude-newer-package", {}), dict):
            raise BadInput('Write `exclude-newer-package` as a table, such as { numpy = "7 days" }.')
        packages |= {canonicalize_name(name): _moment(value, now) for name, value in listed.items()}
    return CutOff(
        _moment(next((value for value in given if value is not None), False), now),
        packages,
        {url: _moment(value, now) for url, value in indexes.items()},
    )


def _moment(value: object, now: datetime) -> datetime | None:
    text = str(value).strip()
    if text.lower() == "false":
        return None
    with suppress(ValueError, OverflowError):
        if re.fullmatch(r"\d{4}-\d\d-\d\d", text):
            # To uv, a day ends at midnight in the local time zone.
            return datetime.combine(date.fromisoformat(text) + timedelta(days=1), time()).astimezone(UTC)
        if re.match(r"\d{4}-\d\d-\d\d", text):
            return datetime.fromisoformat(text.upper()).astimezone(UTC)
        if re.match(r"[+-]?[Pp]", text):
            return now - abs(TypeAdapter(timedelta).validate_python(text.upper()))
        if (found := _DURATION.fullmatch(text.lower())) and found.lastgroup:
            return now - timedelta(**{unit: float(count or 0) for unit, count in found.groupdict().items()})
    raise BadInput(
        f"`exclude-newer` is set to {text!r} in uv's settings. "
        "Write it like 2025-06-01, 2025-06-01T12:00:00Z or '7 days'."
    )


def kept_out_message(name: str, moment: datetime) -> str:
    return (
        f"`exclude-newer` keeps out the releases of {name} that are undated or from after "
        f"{moment:%Y-%m-%d %H:%M} UTC. `exclude-newer-package` can let them in."
    )
