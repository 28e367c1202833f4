"""`eaco status --watch`."""

import shutil
import sys
import time
from collections.abc import Callable
from contextlib import suppress

import click

from eaco_slurm.errors import EacoError
from eaco_slurm.report.text import moment, printable

_HOME = "\x1b[H"
_CLEAR_LINE = "\x1b[K"
_CLEAR_REST = "\x1b[J"


def watch(frame: Callable[[], str], interval_s: float) -> None:
    """Until Ctrl-C. On a terminal each frame replaces the last; elsewhere it follows it."""
    with suppress(KeyboardInterrupt):
        while True:
            try:
                text = frame()
            except EacoError as error:
                text = f"{printable(str(error))}; trying again"
            lines = [moment(time.time(), "%Y-%m-%d %H:%M:%S"), *text.split("\n")]
            click.echo(_screen(lines) if sys.stdout.isatty() else "\n".join([*lines, "", ""]), nl=False)
            time.sleep(interval_s)


def _screen(lines: list[str]) -> str:
    """Drawn over the last one, since clearing it first would flicker."""
    width, height = shutil.get_terminal_size()
    if len(lines) >= height:
        shown = max(height - 2, 1)
        lines = [*lines[:shown], f"… and {len(lines) - shown} more lines"]
    return _HOME + "".join(f"{line[: width - 1]}{_CLEAR_LINE}\n" for line in lines) + _CLEAR_REST
