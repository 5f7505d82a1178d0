"""Read a reproducer's output, and find the failure that it is about."""
