"""The database. Only the daemon opens it."""
