"""CSV in which a name stays text when a spreadsheet opens it."""

import csv
import io
import re
from collections.abc import Iterable

from eaco_slurm.report.text import printable

# Where decimals take a comma, a spreadsheet also starts a cell at each semicolon.
_FORMULA = re.compile(r"""(^|;)(?=[\s"]*[=+\-@])""")


def as_text(name: str) -> str:
    return _FORMULA.sub(r"\1'", printable(name))


def lines(rows: Iterable[Iterable[object]]) -> bytes:
    output = io.StringIO()
    csv.writer(output).writerows(rows)
    return output.getvalue().encode()
