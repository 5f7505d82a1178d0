"""Read descriptions of an environment: freezes, locks, pasted reports and environment folders."""
