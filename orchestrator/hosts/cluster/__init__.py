"""This package joins many hosts into one fleet, on Dask. It is imported only when there is a hosts file."""
