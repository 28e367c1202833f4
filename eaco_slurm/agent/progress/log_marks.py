"""Leaves word for the epilog of where each job logs, and of how much of each log the job has outlived.

An error within that part is one that the job caught. `logs/JOB` in the agent's folder maps each path to its bytes.
"""

import json
import logging
import time
from collections import deque
from collections.abc import Container, Mapping
from dataclasses import dataclass, field
from pathlib import Path

OUTLIVED_SAMPLES = 2
WRITE_EVERY = 6  # samples; a file for each job and sample would cost too much
KEEP_S = 86400  # where no epilog deletes them
TIDY_EVERY_S = 3600
log = logging.getLogger(__name__)

Sizes = Mapping[str, int]  # by path


@dataclass(slots=True)
class _Job:
    recent: deque[Sizes] = field(default_factory=lambda: deque([{}] * OUTLIVED_SAMPLES, maxlen=OUTLIVED_SAMPLES + 1))
    written: Sizes = field(default_factory=dict)
    samples_since_write: int = 0


class LogMarks:
    def __init__(self, state_dir: Path) -> None:
        self._folder = state_dir / "logs"
        self._jobs: dict[int, _Job] = {}
        self._tidy_at = 0.0
        self._complaint: str | None = None

    def update(self, sizes: Mapping[int, Sizes], at_work: Container[int]) -> None:
        """Takes the logs of the jobs on the GPUs. One that is not `at_work` may be dead, and only hold its context."""
        self._jobs = {number: self._jobs.get(number) or _Job() for number in sizes}
        for number, job in self._jobs.items():
            if number in at_work:
                job.recent.append(sizes[number])
            job.samples_since_write += 1
        try:
            for number, job in self._jobs.items():
                self._write_if_due(number, job, sizes[number])
            self._tidy()
        except OSError as error:
            if error.strerror != self._complaint:
                log.warning("cannot write to %s: %s", self._folder, error.strerror)
            self._complaint = error.strerror

    def _write_if_due(self, number: int, job: _Job, sizes: Sizes) -> None:
        marks = {path: min(job.recent[0].get(path, 0), size) for path, size in sizes.items()}
        has_new_log = not marks.keys() <= job.written.keys()
        if has_new_log or (marks and marks != job.written and job.samples_since_write >= WRITE_EVERY):
            self._folder.mkdir(mode=0o700, exist_ok=True)
            draft = self._folder / f"{number}.new"
            draft.write_text(json.dumps(marks))
            draft.replace(self._folder / str(number))
            job.written, job.samples_since_write = marks, 0

    def _tidy(self) -> None:
        if time.monotonic() < self._tidy_at:
            return
        self._tidy_at = time.monotonic() + TIDY_EVERY_S
        present = set(map(str, self._jobs))
        for path in self._folder.glob("*"):
            if path.name not in present and path.stat().st_mtime < time.time() - KEEP_S:
                path.unlink(missing_ok=True)
