"""Finds a site's epilog that takes a paused job for one that has ended."""

import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from eaco_slurm.setup import conf_files
from eaco_slurm.setup.doctor.findings import Finding, warning

MAX_SCRIPTS = 200
_STATES = re.compile(r"""(?im)^[^#\n]*\bsqueue\b[^|;\n]*?\s(?:-h?t|--states?)[ =]*["']?([a-z_,]+)""")
_PATH = re.compile(r"(?<![\w/.}])/[\w./+-]+")


def running_only(epilogs: Iterable[Path]) -> Iterator[Finding]:
    for path, code in _scripts_from(epilogs):
        asked = (set(states.lower().split(",")) for states in _STATES.findall(code))
        if any(states & {"r", "running"} and not states & {"st", "stopped"} for states in asked):
            message = f"{path} uses `squeue -t running`, which omits a paused job, so it may kill that job's processes"
            yield warning(message, "Ask for `-t running,stopped` there.")


def _scripts_from(epilogs: Iterable[Path]) -> Iterator[tuple[Path, str]]:
    """Those, and the scripts that they name by a full path, alone or as a folder such as epilog.d."""
    found = list(epilogs)
    for count, path in enumerate(found):
        if count == MAX_SCRIPTS:
            return
        code = conf_files.read_text(path).replace("\\\n", " ") if _is_script(path) else ""
        yield path, code
        for named in map(Path, _PATH.findall(code)):
            is_parts = named.suffix == ".d" and os.access(named, os.R_OK) and named.is_dir()
            parts = sorted(named.iterdir()) if is_parts else [named]
            found += [part for part in parts if part not in found and _is_script(part)]


def _is_script(path: Path) -> bool:
    if not (os.access(path, os.R_OK) and path.is_file() and path.stat().st_size):  # the kernel's files have no size
        return False
    with path.open("rb") as file:
        return file.read(2) == b"#!" or path.suffix == ".sh"
