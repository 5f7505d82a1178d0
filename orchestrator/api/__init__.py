"""Each file here is one entry point. Together they are the Python API."""
