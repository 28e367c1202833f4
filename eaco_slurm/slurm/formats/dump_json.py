"""Reads what `sacct --json` wrote."""

import json
import re
from pathlib import Path
from typing import Any

from eaco_slurm.errors import EacoError
from eaco_slurm.slurm.formats.dumped_job import DumpedJob, count_gpus

NO_LIMIT_MINUTES = 0xFFFFFFFE  # Slurm's NO_VAL; INFINITE is one more


def read_json(text: str, path: Path) -> list[DumpedJob]:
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
    """json keeps no positions, so the entries before this one are read again."""
    opening = re.search(r'"jobs"\s*:\s*\[\s*[^\s\]]', text)
    if not opening:
        return 1
    position = opening.end() - 1
    for _ in range(index):
        _, position = json.JSONDecoder().raw_decode(text, position)
        while text[position] in ", \t\n":
            position += 1
    return text.count("\n", 0, position) + 1


def _parse_entry(entry: dict[str, Any]) -> DumpedJob:
    times = entry["time"]
    state = entry["state"]["current"]
    limit_min = _number(times.get("limit"))
    return DumpedJob(
        id=_job_id(entry),
        user=str(entry["user"] or ""),
        account=str(entry.get("account") or ""),
        name=str(entry.get("name") or ""),
        submit_s=_number(times.get("submission")) or None,
        start_s=_number(times["start"]) or None,
        end_s=_number(times.get("end")) or None,
        elapsed_s=max(_number(times["elapsed"]) or 0.0, 0.0),
        state=str(state[0] if isinstance(state, list) else state).upper(),
        gpus=_gpus(entry["tres"].get("allocated") or []),
        nodes=max(int(entry.get("allocation_nodes") or 1), 1),
        time_limit_s=limit_min * 60 if limit_min and 0 < limit_min < NO_LIMIT_MINUTES else None,
    )


def _job_id(entry: dict[str, Any]) -> str:
    array = entry.get("array") or {}
    task = _number(array.get("task_id"))
    if array.get("job_id") and task is not None:
        return f"{array['job_id']}_{task:.0f}"
    return str(int(entry["job_id"]))


def _gpus(tres: list[dict[str, Any]]) -> int:
    entries = []
    for item in tres:
        name, _, model = str(item.get("name")).partition(":")
        if item["type"] == "gres" and name == "gpu":
            entries.append((model, int(item["count"])))
    return count_gpus(entries)


def _number(value: Any) -> float | None:
    """From 23.02 on, Slurm wraps the numbers that may be unset."""
    if isinstance(value, dict):
        value = value["number"] if value.get("set") and not value.get("infinite") else None
    return None if value is None else float(int(value))
