"""From a cell and a target to a lock."""
