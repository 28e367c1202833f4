"""CSV in which a name stays text when a spreadsheet opens it.

It is made column by column: for a million rows the csv module takes twice as long, mostly to print numbers.
"""

import re
from collections.abc import Iterable, Sequence
from typing import Any

import msgspec

from eaco_slurm.report.text import printable

# Where decimals take a comma, a spreadsheet also starts a cell at each semicolon.
_FORMULA = re.compile(r"""(^|;)(?=[\s"]*[=+\-@])""")
_NEEDS_CARE = re.compile(r'[,;"]|\x00[\s=+\-@]')


def header(names: Sequence[str]) -> bytes:
    return lines([name] for name in names)


def lines(columns: Iterable[Sequence[Any]]) -> bytes:
    """A column holds only strings, or only numbers, flags and None."""
    cells = [_texts(column) if isinstance(column[0], str) else _numbers(column) for column in columns if column]
    return "\r\n".join([*map(",".join, zip(*cells, strict=True)), ""]).encode()


def _numbers(column: Sequence[float | None]) -> Sequence[str]:
    return msgspec.json.encode(column)[1:-1].decode().replace("null", "").split(",")


def _texts(column: Sequence[str]) -> Sequence[str]:
    if "".join(column).isprintable() and not _NEEDS_CARE.search("\0".join(["", *column])):
        return column
    cells = {name: _cell(name) for name in set(column)}
    return [cells[name] for name in column]


def _cell(name: str) -> str:
    text = _FORMULA.sub(r"\1'", printable(name))
    return '"' + text.replace('"', '""') + '"' if "," in text or '"' in text else text
