"""From a lock to an environment, within the disk budget."""
