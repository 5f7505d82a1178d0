from datetime import UTC, date, datetime

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from orchestrator.model.errors import BadInput
from orchestrator.spec.dates import read_date

NOW = datetime(2025, 3, 31, 8, 30, tzinfo=UTC)


def end_of(day):
    return datetime.fromisoformat(f"{day}T23:59:59Z")


@pytest.mark.parametrize(
    ("text", "day"),
    [
        (" 2025-06-01 ", "2025-06-01"),
        ("2025/6/1", "2025-06-01"),
        ("2025–06–01", "2025-06-01"),
        ("1st of June, 2025", "2025-06-01"),
        ("Sept. 3, 2024", "2024-09-03"),
        ("13/02/2024", "2024-02-13"),
        ("02/13/2024", "2024-02-13"),
        ("02.02.2024", "2024-02-02"),
        ("Today", "2025-03-31"),
        ("yesterday", "2025-03-30"),
        ("30 days ago", "2025-03-01"),
        ("2.weeks.ago", "2025-03-17"),
        ("a week ago", "2025-03-24"),
        ("last month", "2025-02-28"),
        ("three months ago", "2024-12-31"),
        ("last year", "2024-03-31"),
    ],
)
def test_a_day_means_its_end(text, day):
    assert read_date(text, NOW) == end_of(day)


@pytest.mark.parametrize(
    "text", ["2025-06-01T12:00:00Z", "2025-06-01t14:00:00+02:00", "2025-06-01 12:00", "2025-06-01 12:00 UTC"]
)
def test_a_moment_is_kept_in_utc(text):
    assert read_date(text).isoformat() == "2025-06-01T12:00:00+00:00"


@pytest.mark.parametrize(
    "text", ["", "good.txt", "2025-06-01.txt", "4.57.1", "23.10", "may", ".venv", "7f3a"]
)
def test_other_things_are_not_dates(text):
    assert read_date(text) is None


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("01/02/2024", "Write 2024-02-01 or 2024-01-02"),
        ("2025-02-30", "not a possible date"),
        ("2025-06-01T25:00", "not a possible date"),
        ("99999 years ago", "not a possible date"),
        ("June 2025", "does not name one day"),
        ("1 June", "does not name one day"),
        ("2025-06", "does not name one day"),
        ("a while ago", "does not name one day"),
    ],
)
def test_doubtful_dates_are_refused(text, message):
    with pytest.raises(BadInput, match=message):
        read_date(text, NOW)


@settings(max_examples=50, deadline=None)
@given(
    st.dates(date(2000, 1, 1), date(2099, 12, 31)),
    st.sampled_from(["%Y-%m-%d", "%Y%m%d", "%d %B %Y", "%b %d, %Y", "%d-%b-%Y"]),
)
def test_a_written_day_is_read_back(day, form):
    assert read_date(day.strftime(form)) == end_of(day)


@settings(deadline=None)
@given(st.lists(st.sampled_from([*"0123-/.:T ", "2025", "99", "june", " ago", "days", "last "]) | st.text()))
def test_any_text_is_a_utc_date_or_none_or_bad_input(parts):
    try:
        moment = read_date("".join(parts), NOW)
    except BadInput:
        return
    assert moment is None or moment.tzinfo is UTC
