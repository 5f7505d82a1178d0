"""Where probes run: on this machine, or on many hosts through Dask."""
