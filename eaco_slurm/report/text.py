"""Plain tables for a terminal."""

from collections.abc import Container, Iterable, Sequence

UNKNOWN = "-"


def table(header: Sequence[str], rows: Iterable[Sequence[str]], right: Container[str] = ()) -> str:
    """Columns named in `right` are aligned to the right."""
    lines = [list(header), *([printable(cell) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    aligns = [str.rjust if name in right else str.ljust for name in header]
    cells = (zip(aligns, line, widths, strict=True) for line in lines)
    return "\n".join("  ".join(align(cell, width) for align, cell, width in line).rstrip() for line in cells)


def printable(text: str) -> str:
    """A job's name may hold line breaks and a terminal's escape codes."""
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def shortened(text: str, width: int = 24) -> str:
    return text if len(text) <= width else text[: width - 1] + "…"


def number(value: float | None, layout: str) -> str:
    return UNKNOWN if value is None or value != value else layout.format(value)


def duration(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{rest:02}"
