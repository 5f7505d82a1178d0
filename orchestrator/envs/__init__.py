"""Turn a lock into an environment, within the disk budget."""
