"""Reads what `sacct` wrote: `--parsable2` with a header or a list of its fields, or `--json`."""

from pathlib import Path

from eaco_slurm import table_files
from eaco_slurm.errors import EacoError
from eaco_slurm.slurm.formats.dump_json import read_json
from eaco_slurm.slurm.formats.dump_parsable import ADVICE, read_parsable
from eaco_slurm.slurm.formats.dumped_job import DumpedJob

__all__ = ["DumpedJob", "read_dump"]


def read_dump(path: Path, fields: str | None = None) -> list[DumpedJob]:
    """The dump's jobs, without their steps. `fields` names the columns of a dump that has no header."""
    lines = table_files.read_lines(path)
    first = next(table_files.filled_lines(lines), None)
    if first is None:
        raise EacoError(f"{path}, line 1: the file is empty; write it with: {ADVICE}")
    _, first_line = first
    if first_line.lstrip().startswith("{"):
        return read_json("\n".join(lines), path)
    return read_parsable(lines, path, fields)
