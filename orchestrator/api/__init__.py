"""The entry points, one to a file. Together they are the Python API."""
