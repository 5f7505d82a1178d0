"""The search algorithms. They do no I/O and know nothing of packages."""
