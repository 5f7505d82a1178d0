"""Where probes run: this machine, or many through Dask."""
