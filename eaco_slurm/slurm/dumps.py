"""Reads what `sacct` wrote: `--parsable2` with a header or a list of its fields, or `--json`."""

import codecs
import csv
import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from itertools import product
from pathlib import Path
from typing import Any

from eaco_slurm.errors import EacoError

NOTHING = frozenset({"", "unknown", "none", "n/a", "unlimited", "partition_limit", "invalid"})
NEEDED = {
    "JobID": ("jobid", "jobidraw"),
    "User": ("user", "uid"),
    "Start": ("start",),
    "Elapsed or End": ("elapsedraw", "elapsed", "end"),
    "AllocTRES": ("alloctres", "allocgres", "reqtres"),
}
ADVICE = "sacct -a -X -P -o JobID,User,Account,Submit,Start,End,Elapsed,State,Timelimit,AllocTRES,JobName"
DELIMITERS = "|;\t,"
TITLE_LINES = 10
DURATION = re.compile(r"(?:(\d+)-)?(?:(\d+):)?(\d+):(\d+)(?:\.\d+)?")
GPUS = re.compile(r"(?:^|,)\s*(?:gres/)?gpu(:[^=,]+?)?[=:](\d+)(?=,|$|\()", re.IGNORECASE)
NODES = re.compile(r"(?:^|,)\s*node=(\d+)", re.IGNORECASE)
JOB_ID = re.compile(r"\d+(?:_\d+|_\[.*|\+\d+)?(\..+)?")
NO_LIMIT_MINUTES = 0xFFFFFFFE  # Slurm's NO_VAL; INFINITE is one more

Lines = list[tuple[int, str]]


@dataclass(frozen=True, slots=True)
class DumpedJob:
    """One job of a dump. Times are seconds since the epoch; a dump's own are read in the local time zone."""

    id: str
    user: str
    account: str
    name: str
    submit_s: float | None
    start_s: float | None  # None: it never started
    end_s: float | None  # None: it has not ended
    elapsed_s: float
    state: str  # one word, such as COMPLETED; empty where the dump has none
    gpus: int  # on all its nodes together
    nodes: int
    time_limit_s: float | None


def read_dump(path: Path, fields: str | None = None) -> list[DumpedJob]:
    """The dump's jobs, without their steps. `fields` names the columns of a dump that has no header."""
    text = read_text(path)
    if text.lstrip().startswith("{"):
        return _read_json(text, path)
    names = None if fields is None else fields.split(",")
    return list(_read_parsable(text, path, names))


def read_text(path: Path) -> str:
    """A file's text, also as Windows tools and spreadsheets save it."""
    try:
        raw = path.read_bytes()
    except OSError as error:
        raise EacoError(f"cannot read {path}: {error.strerror}") from error
    if raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        text = raw.decode("utf-16", "replace")
    elif b"\0" in raw:
        raise EacoError(f"{path}, line 1: this is not a text file; unpack it, or save it as text")
    else:
        try:
            text = raw.decode("utf-8-sig")
        except UnicodeDecodeError:
            text = raw.decode("cp1252", "replace")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _read_parsable(text: str, path: Path, fields: Sequence[str] | None) -> Iterator[DumpedJob]:
    lines = [(number, line) for number, line in enumerate(text.split("\n"), 1) if line.strip(" " + DELIMITERS)]
    if not lines:
        raise EacoError(f"{path}, line 1: the file is empty; write it with: {ADVICE}")
    layout, lines = _find_layout(lines, path, fields)
    jobs = steps = 0
    for number, line in lines:
        try:
            if line == layout.header:
                continue  # several dumps, one after the other
            if job := _parse_row(layout.split(line)):
                jobs += 1
                yield job
            else:
                steps += 1
        except (ValueError, csv.Error) as error:
            raise EacoError(f"{path}, line {number}: {error}") from error
    if steps and not jobs:
        raise EacoError(f"{path}, line {lines[0][0]}: every JobID has a dot, so it holds only steps and no job")


@dataclass(frozen=True, slots=True)
class Layout:
    columns: list[str]
    delimiter: str = "|"
    header: str = ""

    def split(self, line: str) -> dict[str, str]:
        """sacct does not escape a | in a job's name, so any extra ones belong to it. A spreadsheet quotes instead."""
        as_written = self.delimiter == "|" and '"' not in self.header
        cells = line.split("|") if as_written else next(csv.reader([line], delimiter=self.delimiter))
        extra = len(cells) - len(self.columns)
        if extra > 0 and as_written and "jobname" in self.columns:
            at = self.columns.index("jobname")
            cells[at : at + extra + 1] = ["|".join(cells[at : at + extra + 1])]
        elif extra and not (extra == 1 and not cells[-1]):
            raise ValueError(f"{len(cells)} fields where {len(self.columns)} are expected")
        return {column: cell.strip() for column, cell in zip(self.columns, cells, strict=False)}


def _find_layout(lines: Lines, path: Path, fields: Sequence[str] | None) -> tuple[Layout, Lines]:
    """The columns, by the header or else by `fields`, and the lines that hold jobs."""
    for (index, (number, line)), delimiter in product(enumerate(lines[:TITLE_LINES]), DELIMITERS):
        columns = [_column(name) for name in line.split(delimiter)]
        if {"jobid", "jobidraw"} & set(columns) and {"user", "start", "state", "elapsed"} & set(columns):
            return _checked(Layout(columns, delimiter, line), f"{path}, line {number}"), lines[index + 1 :]
    if not fields:
        raise EacoError(
            f"{path}, line {lines[0][0]}: no header with JobID; "
            f"name the columns with --fields, or write the dump with: {ADVICE}"
        )
    return _checked(Layout([_column(name) for name in fields]), f"{path}: --fields"), lines


def _checked(layout: Layout, where: str) -> Layout:
    for needed, choices in NEEDED.items():
        if not set(choices) & set(layout.columns):
            raise EacoError(f"{where}: the field {needed} is missing; write the dump with: {ADVICE}")
    return layout


def _column(name: str) -> str:
    """sacct's field names ignore case, and may carry a width as in JobName%30."""
    return re.sub(r'[\s_"]', "", name.partition("%")[0]).lower()


def _parse_row(row: dict[str, str]) -> DumpedJob | None:
    job_id = row.get("jobid") or row.get("jobidraw", "")
    match = JOB_ID.fullmatch(job_id)
    if match is None:
        raise ValueError(f"JobID is {job_id!r}, which is no job id")
    if match[1]:
        return None  # a step
    start_s, end_s = _time_s(row, "Start"), _time_s(row, "End")
    if start_s is not None and end_s is not None and end_s < start_s - 3600:  # an hour back is the end of summer time
        raise ValueError(f"End {row['end']} is before Start {row['start']}")
    elapsed_s = _duration_s(row, "Elapsed", 1)
    if elapsed_s is None:
        elapsed_s = max(end_s - start_s, 0) if start_s is not None and end_s is not None else 0.0
    tres = row.get("alloctres") or row.get("allocgres") or row.get("reqtres", "")
    nodes = NODES.search(tres)
    return DumpedJob(
        job_id,
        row.get("user") or row.get("uid", ""),
        row.get("account", ""),
        row.get("jobname", ""),
        _time_s(row, "Submit"),
        start_s,
        end_s,
        elapsed_s,
        row.get("state", "").partition(" ")[0].rstrip("+").upper(),
        _count_gpus([(model, int(count)) for model, count in GPUS.findall(tres)]),
        int(nodes[1]) if nodes else int(row["nnodes"]) if row.get("nnodes", "").isdecimal() else 1,
        _duration_s(row, "Timelimit", 60) or None,
    )


def _count_gpus(entries: list[tuple[str, int]]) -> int:
    """Slurm lists GPUs in total, by model, or both ways."""
    return sum(count for model, count in entries if not model) or sum(count for _, count in entries)


def _time_s(row: dict[str, str], field: str) -> float | None:
    value = row.get(field.lower(), "")
    if value.lower() in NOTHING:
        return None
    try:
        return float(value) or None if value.isdecimal() else datetime.fromisoformat(value).timestamp()
    except (ValueError, OverflowError):
        raise ValueError(
            f"{field} is {value!r}, not a time like 2025-01-31T14:00:00; unset SLURM_TIME_FORMAT for sacct"
        ) from None


def _duration_s(row: dict[str, str], field: str, raw_unit_s: int) -> float | None:
    raw = row.get(field.lower() + "raw", "")
    if raw.lower() not in NOTHING:
        if not raw.isdecimal() or len(raw) > 12:
            raise ValueError(f"{field}Raw is {raw!r}, not a whole number")
        return float(raw) * raw_unit_s
    value = row.get(field.lower(), "")
    if value.lower() in NOTHING:
        return None
    if not (match := DURATION.fullmatch(value)) or len(value) > 24:
        raise ValueError(f"{field} is {value!r}, not a length of time like 1-02:03:04")
    days, hours, minutes, seconds = (int(part or 0) for part in match.groups())
    return float(((days * 24 + hours) * 60 + minutes) * 60 + seconds)


def _read_json(text: str, path: Path) -> list[DumpedJob]:
    try:
        entries = json.loads(text).get("jobs")
    except json.JSONDecodeError as error:
        raise EacoError(f"{path}, line {error.lineno}: not valid JSON: {error.msg}") from error
    if not isinstance(entries, list):
        raise EacoError(f'{path}, line 1: no list of "jobs"; write the dump with: sacct -a -X --json')
    jobs = []
    for index, entry in enumerate(entries):
        try:
            jobs.append(_parse_entry(entry))
        except (KeyError, TypeError, ValueError, AttributeError, IndexError, OverflowError) as error:
            cause = f"has no {error}" if isinstance(error, KeyError) else f"is not as sacct writes it: {error}"
            raise EacoError(f"{path}, line {_line_of_entry(text, index)}: job number {index + 1} {cause}") from error
    return jobs


def _line_of_entry(text: str, index: int) -> int:
    opening = re.search(r'"jobs"\s*:\s*\[\s*[^\s\]]', text)
    position = opening.end() - 1 if opening else 0
    for _ in range(index if opening else 0):
        position = json.JSONDecoder().raw_decode(text, position)[1]
        while text[position] in ", \t\n":
            position += 1
    return text.count("\n", 0, position) + 1


def _parse_entry(entry: dict[str, Any]) -> DumpedJob:
    times, array, state = entry["time"], entry.get("array") or {}, entry["state"]["current"]
    task, limit = _number(array.get("task_id")), _number(times.get("limit"))
    tres = entry["tres"].get("allocated") or []
    gres = [(str(item.get("name")), int(item["count"])) for item in tres if item["type"] == "gres"]
    return DumpedJob(
        f"{array['job_id']}_{task:.0f}" if array.get("job_id") and task is not None else str(int(entry["job_id"])),
        str(entry["user"] or ""),
        str(entry.get("account") or ""),
        str(entry.get("name") or ""),
        _number(times.get("submission")) or None,
        _number(times["start"]) or None,
        _number(times.get("end")) or None,
        max(_number(times["elapsed"]) or 0.0, 0.0),
        str(state[0] if isinstance(state, list) else state).upper(),
        _count_gpus([(name[3:], count) for name, count in gres if name.partition(":")[0] == "gpu"]),
        max(int(entry.get("allocation_nodes") or 1), 1),
        limit * 60 if limit and 0 < limit < NO_LIMIT_MINUTES else None,
    )


def _number(value: Any) -> float | None:
    """From 23.02 on, Slurm wraps the numbers that may be unset."""
    if isinstance(value, dict):
        value = value["number"] if value.get("set") and not value.get("infinite") else None
    return None if value is None else float(int(value))
