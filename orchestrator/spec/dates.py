"""Parse dates in the forms that people type."""

import calendar
import re
from datetime import UTC, date, datetime, time, timedelta

from orchestrator.model.errors import BadInput

# The calendar module's names follow the locale.
_MONTH_NAMES = "january february march april may june july august september october november december"
_MONTHS = {
    spelling: number
    for number, name in enumerate(_MONTH_NAMES.split(), 1)
    for spelling in (name, name[:3], name[:4])
}
_MONTH = rf"(?P<month>{'|'.join(_MONTHS)})\.?"
_DAY = r"(?P<day>\d{1,2})(?:st|nd|rd|th)?"
_YEAR = r"(?P<year>\d{4})"
_DAY_FORMS = (
    rf"{_YEAR}[-/.](?P<month>\d\d?)[-/.]{_DAY}",
    r"(?P<year>20\d\d)(?P<month>\d\d)(?P<day>\d\d)",
    rf"{_DAY}[ -](?:of )?{_MONTH},?[ -]{_YEAR}",
    rf"{_MONTH} {_DAY},? {_YEAR}",
    rf"{_YEAR}[ -]{_MONTH}[ -]{_DAY}",
)
_COUNT_NAMES = "one two three four five six seven eight nine ten eleven twelve"
_COUNTS = {"a": 1} | {name: number for number, name in enumerate(_COUNT_NAMES.split(), 1)}
_UNIT = r"(?P<unit>day|week|month|year)"
_AGO = rf"(?P<count>\d{{1,9}}|{'|'.join(_COUNTS)})[ .]?{_UNIT}s?[ .]ago"
_VAGUE = (
    rf"\d{{4}}[-/]\d\d?|\d\d?[-/]\d\d?[-/]\d\d|(?:\w+ )?{_MONTH},? [\w ,:]+|\d\w* (?:{'|'.join(_MONTHS)})"
    r"|[\w .-]+ ago|(?:last|next) \w+|tomorrow|\d+ ?(?:day|week|month|year)s?"
)
_ADVICE = "Write it like 2025-06-01, 2025-06-01T12:00:00Z or '30 days ago'."


def read_date(text: str, now: datetime | None = None) -> datetime | None:
    """Return the time in UTC, or None if the text is not a date. A day stands for its last second."""
    words = " ".join(re.sub("[\u2010-\u2015\u2212]", "-", text).lower().split())
    today = (now or datetime.now(UTC)).astimezone(UTC).date()
    try:
        if re.match(r"\d{4}-\d\d-\d\d[t ]\d\d?:", words):
            moment = datetime.fromisoformat(re.sub(r" ?utc$", "z", words).upper())
            return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)
        day = _named_day(words) or _day_before_year(words) or _relative_day(words, today)
    except (ValueError, OverflowError):
        raise BadInput(f"{text!r} is not a possible date. {_ADVICE}") from None
    if day:
        return datetime.combine(day, time(23, 59, 59), UTC)
    if re.fullmatch(_VAGUE, words):
        raise BadInput(f"{text!r} does not name one day. {_ADVICE}")
    return None


def _named_day(words: str) -> date | None:
    for form in _DAY_FORMS:
        if found := re.fullmatch(form, words):
            month = _MONTHS.get(found["month"]) or int(found["month"])
            return date(int(found["year"]), month, int(found["day"]))
    return None


def _day_before_year(words: str) -> date | None:
    found = re.fullmatch(r"(\d\d?)[-/.](\d\d?)[-/.](\d{4})", words)
    if not found:
        return None
    first, second, year = map(int, found.groups())
    if first != second and max(first, second) <= 12:
        raise BadInput(
            f"{words!r} is ambiguous. Write {date(year, second, first)} or {date(year, first, second)}."
        )
    return date(year, min(first, second), max(first, second))


def _relative_day(words: str, today: date) -> date | None:
    words = {"today": "0 days ago", "now": "0 days ago", "yesterday": "1 day ago"}.get(words, words)
    found = re.fullmatch(_AGO, re.sub(rf"^last {_UNIT}$", r"1 \g<unit> ago", words))
    if not found:
        return None
    count = _COUNTS.get(found["count"]) or int(found["count"])
    if days := {"day": 1, "week": 7}.get(found["unit"]):
        return today - timedelta(days=count * days)
    months = count * 12 if found["unit"] == "year" else count
    year, month = divmod(today.year * 12 + today.month - 1 - months, 12)
    return date(year, month + 1, min(today.day, calendar.monthrange(year, month + 1)[1]))
