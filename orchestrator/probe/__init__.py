"""Launch one probe, watch it, and classify how it ended."""
