"""The real SQLite history, but written only when somebody reads: a transaction costs more than the rest of a cycle."""

from copy import copy

from eaco_slurm.history.database import Database


class LateDatabase(Database):
    def __init__(self, url):
        super().__init__(url)
        self._unwritten = {}

    def write(self, rows):
        for row in rows:
            key = (getattr(row, column.name) for column in row.table.primary_key)
            self._unwritten[type(row), *key] = copy(row)

    def session(self):
        super().write(self._unwritten.values())
        self._unwritten.clear()
        return super().session()
