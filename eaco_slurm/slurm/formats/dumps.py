"""Reads what `sacct` wrote: `--parsable2` with a header or a list of its fields, or `--json`."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any

from eaco_slurm import table_files
from eaco_slurm.errors import EacoError
from eaco_slurm.table_files import Header

NOTHING = frozenset({"", "unknown", "none", "n/a", "unlimited", "partition_limit", "invalid"})
NEEDED = {
    "JobID": ("JobID", "JobIDRaw"),
    "User": ("User", "UID"),
    "Start": ("Start",),
    "Elapsed or End": ("ElapsedRaw", "Elapsed", "End"),
    "AllocTRES": ("AllocTRES", "AllocGRES", "ReqTRES"),
}
OPTIONAL = "Account", "JobName", "Submit", "State", "NNodes", "Timelimit", "TimelimitRaw"
KNOWN = [*OPTIONAL, *(name for choices in NEEDED.values() for name in choices)]
ADVICE = "sacct -a -X -P -o JobID,User,Account,Submit,Start,End,Elapsed,State,Timelimit,AllocTRES,JobName"
DURATION = re.compile(r"(?:(\d+)-)?(?:(\d+):)?(\d+):(\d+)(?:\.\d+)?")
GPUS = re.compile(r"(?:^|,)\s*(?:gres/)?gpu(:[^=,]+?)?[=:](\d+)(?=,|$|\()", re.IGNORECASE)
NODES = re.compile(r"(?:^|,)\s*node=(\d+)", re.IGNORECASE)
JOB_ID = re.compile(r"\d+(?:_\d+|_\[.*|\+\d+)?(\..+)?")
NO_LIMIT_MINUTES = 0xFFFFFFFE  # Slurm's NO_VAL; INFINITE is one more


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
    lines = table_files.read_lines(path)
    first = next(table_files.filled_lines(lines), None)
    if first is None:
        raise EacoError(f"{path}, line 1: the file is empty; write it with: {ADVICE}")
    first_number, first_line = first
    if first_line.lstrip().startswith("{"):
        return _read_json("\n".join(lines), path)
    header = _find_header(lines, path, fields)
    if header is None:
        raise EacoError(
            f"{path}, line {first_number}: no header with JobID; "
            f"name the columns with --fields, or write the dump with: {ADVICE}"
        )
    return _read_parsable(lines, path, header)


def _find_header(lines: Sequence[str], path: Path, fields: str | None) -> Header | None:
    """The dump's own, or else the one that `fields` stands for."""
    header = table_files.find_header(lines, KNOWN)
    columns = set(header.columns)
    if columns & {"JobID", "JobIDRaw"} and columns & {"User", "Start", "State", "Elapsed"}:
        where = f"{path}, line {header.line}"
    elif fields:
        header = Header(line=0, text="", delimiter="|", columns=table_files.columns_of(fields.split(","), KNOWN))
        where = f"{path}: --fields"
    else:
        return None
    for needed, choices in NEEDED.items():
        if set(choices).isdisjoint(header.columns):
            raise EacoError(f"{where}: the field {needed} is missing; write the dump with: {ADVICE}")
    return header


def _read_parsable(lines: Sequence[str], path: Path, header: Header) -> list[DumpedJob]:
    # sacct does not escape a | in a job's name. A spreadsheet quotes instead.
    is_as_written = header.delimiter == "|" and '"' not in header.text
    unescaped = "JobName" if is_as_written else None
    jobs = []
    first_step = None
    for row in table_files.read_rows(path, lines, header, least_cells=len(header.columns), unescaped=unescaped):
        try:
            job = _parse_row(row.cells)
        except ValueError as error:
            raise row.error(str(error)) from error
        if job:
            jobs.append(job)
        elif first_step is None:
            first_step = row
    if first_step and not jobs:
        raise first_step.error("every JobID has a dot, so it holds only steps and no job")
    return jobs


def _parse_row(row: dict[str, str]) -> DumpedJob | None:
    job_id = row.get("JobID") or row.get("JobIDRaw", "")
    match = JOB_ID.fullmatch(job_id)
    if match is None:
        raise ValueError(f"JobID is {job_id!r}, which is no job id")
    if match[1]:
        return None  # a step
    start_s, end_s = _time_s(row, "Start"), _time_s(row, "End")
    if start_s is not None and end_s is not None and end_s < start_s - 3600:  # an hour back is the end of summer time
        raise ValueError(f"End {row['End']} is before Start {row['Start']}")
    elapsed_s = _duration_s(row, "Elapsed", 1)
    if elapsed_s is None:
        elapsed_s = max(end_s - start_s, 0) if start_s is not None and end_s is not None else 0.0
    tres = row.get("AllocTRES") or row.get("AllocGRES") or row.get("ReqTRES", "")
    nodes = NODES.search(tres)
    return DumpedJob(
        job_id,
        row.get("User") or row.get("UID", ""),
        row.get("Account", ""),
        row.get("JobName", ""),
        _time_s(row, "Submit"),
        start_s,
        end_s,
        elapsed_s,
        row.get("State", "").partition(" ")[0].rstrip("+").upper(),
        _count_gpus([(model, int(count)) for model, count in GPUS.findall(tres)]),
        int(nodes[1]) if nodes else int(row["NNodes"]) if row.get("NNodes", "").isdecimal() else 1,
        _duration_s(row, "Timelimit", 60) or None,
    )


def _count_gpus(entries: list[tuple[str, int]]) -> int:
    """Slurm lists GPUs in total, by model, or both ways."""
    return sum(count for model, count in entries if not model) or sum(count for _, count in entries)


def _time_s(row: dict[str, str], field: str) -> float | None:
    value = row.get(field, "")
    if value.lower() in NOTHING:
        return None
    try:
        return float(value) or None if value.isdecimal() else datetime.fromisoformat(value).timestamp()
    except (ValueError, OverflowError):
        raise ValueError(
            f"{field} is {value!r}, not a time like 2025-01-31T14:00:00; unset SLURM_TIME_FORMAT for sacct"
        ) from None


def _duration_s(row: dict[str, str], field: str, raw_unit_s: int) -> float | None:
    raw = row.get(field + "Raw", "")
    if raw.lower() not in NOTHING:
        if not raw.isdecimal() or len(raw) > 12:
            raise ValueError(f"{field}Raw is {raw!r}, not a whole number")
        return float(raw) * raw_unit_s
    value = row.get(field, "")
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
