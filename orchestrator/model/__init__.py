"""Frozen value types for the project's words: case, cell, lock, probe, signature, finding."""
