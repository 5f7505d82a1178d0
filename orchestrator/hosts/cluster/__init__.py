"""Many hosts as one fleet, on Dask. Nothing here is imported without a hosts file."""
