"""Many hosts as one fleet, on Dask. It is imported only when there is a hosts file."""
