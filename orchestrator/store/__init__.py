"""Results on disk: SQLite, with the logs beside it."""
