"""The one path from a cell to a stored probe, which every job takes."""
