"""This package launches one probe, watches it, and judges how it ended."""
