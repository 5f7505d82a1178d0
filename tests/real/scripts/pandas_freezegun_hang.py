# Import pandas for the first time while the clock is frozen.
# Reported at https://github.com/pandas-dev/pandas/issues/64023
from freezegun import freeze_time

with freeze_time("2020-06-01"):
    import pandas

    assert len(pandas.Series([1, 2])) == 2
