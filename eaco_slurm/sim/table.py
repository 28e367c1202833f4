"""Reads a CSV file as people and spreadsheets save it, and blames a bad value on its line."""

import csv
import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from eaco_slurm.errors import EacoError
from eaco_slurm.slurm.dumps import TITLE_LINES, read_text

DELIMITERS = ",;\t|"
GROUPED = re.compile(r"[1-9]\d{0,2}([.,])\d{3}")  # 1.234 and 1,234 are each a thousand somewhere
DECIMAL = re.compile(r"(?<![^\s;|+\"])\d+([.,])\d+(?![^\s;|+\"%])")
MOST = 1e12
FLAGS = {"1": True, "true": True, "yes": True, "0": False, "false": False, "no": False}


@dataclass(frozen=True, slots=True)
class Row:
    where: str
    cells: dict[str, str]
    decimal_mark: str  # empty where the file does not show which it uses

    def error(self, cause: str) -> EacoError:
        return EacoError(f"{self.where}: {cause}")

    def text(self, column: str) -> str:
        if not self.cells[column]:
            raise self.error(f"{column} is empty")
        return self.cells[column]

    def number(self, column: str, least: float = 0, most: float = MOST, text: str | None = None) -> float:
        text = self.text(column) if text is None else text.strip()
        if (grouped := GROUPED.fullmatch(text)) and grouped[1] != self.decimal_mark:
            raise self.error(f"{column} is {text!r}, which may mean thousands; write it like 1234 or 1.2340")
        try:
            value = float(text.replace(",", ".") if self.decimal_mark == "," else text)
        except ValueError:
            value = math.nan
        if math.isnan(value):
            raise self.error(f"{column} is {text!r}, not a plain number like 1234.5")
        if not least <= value <= most:
            wanted = f"at least {least:g}" if value < least else f"at most {most:g}"
            raise self.error(f"{column} is {text}, but must be {wanted}")
        return value

    def optional(self, column: str) -> float | None:
        return self.number(column) if self.cells[column] else None

    def flag(self, column: str, *, default: bool) -> bool:
        text = self.cells.get(column)
        if not text:
            return default
        if text.lower() not in FLAGS:
            raise self.error(f"{column} is {text!r}, but must be 1 or 0")
        return FLAGS[text.lower()]


def read_table(path: Path, columns: Sequence[str], optional: Sequence[str] = ()) -> Iterator[Row]:
    lines = read_text(path).split("\n")
    at, delimiter, names = _find_header(path, lines, columns)
    columns = [*columns, *(column for column in optional if column in names)]
    if twice := [column for column in columns if names.count(column) > 1]:
        raise EacoError(f"{path}, line {at + 1}: the header has {twice[0]} twice")
    reader = csv.reader((line + "\n" for line in lines[at + 1 :]), delimiter=delimiter, skipinitialspace=True)
    mark = "." if delimiter == "," else _decimal_mark(lines[at + 1 :], delimiter)
    needed = max(map(names.index, columns)) + 1
    try:
        for cells in reader:
            where = f"{path}, line {at + 1 + reader.line_num}"
            cells = [cell.strip() for cell in cells]
            if not any(cells) or list(map(_name, cells)) == names:
                continue
            if any(cells[len(names) :]) or len(cells) < needed - 1:
                raise EacoError(f"{where}: {len(cells)} values where the header has {len(names)}")
            # Some programs leave out an empty last cell.
            yield Row(where, dict(zip(names, [*cells, ""], strict=False)), mark)
    except csv.Error as error:
        raise EacoError(f"{path}, line {at + 1 + reader.line_num}: {error}") from error


def _find_header(path: Path, lines: list[str], columns: Sequence[str]) -> tuple[int, str, list[str]]:
    candidates = [
        (at, delimiter, [_name(cell) for cell in line.split(delimiter)])
        for at, line in enumerate(lines[:TITLE_LINES])
        for delimiter in DELIMITERS
    ]
    at, delimiter, names = max(candidates, key=lambda candidate: len(set(columns) & set(candidate[2])))
    if missing := [column for column in columns if column not in names]:
        raise EacoError(f"{path}, line {at + 1}: the header lacks {', '.join(missing)}")
    return at, delimiter, names


def _decimal_mark(lines: list[str], delimiter: str) -> str:
    """That of the first number which leaves no doubt. Semicolons hint at a locale where a point parts thousands."""
    numbers = (number for line in lines for number in DECIMAL.finditer(line))
    return next((number[1] for number in numbers if not GROUPED.fullmatch(number[0])), "" if delimiter == ";" else ".")


def _name(cell: str) -> str:
    return re.sub(r"[\s-]+", "_", cell.strip().strip('"').strip().lower())
