"""This package runs probes on this machine, or on many hosts through Dask."""
