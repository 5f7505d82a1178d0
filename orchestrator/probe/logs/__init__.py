"""This package reads a reproducer's output, and finds the failure that it is about."""
