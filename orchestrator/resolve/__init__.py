"""Resolve a cell's requirements to a lock for one interpreter or image."""
