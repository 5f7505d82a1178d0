"""Every job turns its cells into stored probes through this package."""
