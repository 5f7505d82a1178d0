"""Results are kept in SQLite, with each probe's log and checks beside the database."""
