"""The errors that a user sees as one line, with no traceback."""


class EacoError(Exception):
    """Says what happened and what to do next."""
