"""Finds and follows the files of one run of a job. Any call may block, and needs a thread with its user's rights."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from eaco_slurm.agent.jobs.processes import Member
from eaco_slurm.agent.progress.bars import Bars
from eaco_slurm.agent.progress.output import LogParser, ProgressFileParser
from eaco_slurm.agent.progress.speed import Speedometer
from eaco_slurm.agent.progress.tail import Tail
from eaco_slurm.api.samples import Progress

MAX_LOGS = 4  # where each rank has its own, a few tell as much as all
_PROGRESS_FILE = re.compile(rb"(?:^|\0)EACO_PROGRESS_FILE=(/[^\0]*)")


class JobFiles:
    def __init__(self, first: Member) -> None:
        self._job = first.job
        self.pids: set[int] = set()
        self._logs = _Logs()
        self._progress_file = _ProgressFile(first)

    def read(self, members: Sequence[Member], paused: bool) -> Progress:
        """With no members, the files that are already open are still read."""
        for member in members:
            if member.pid not in self.pids:
                self._logs.find(member)
        self.pids = {member.pid for member in members} or self.pids
        out_of_memory = self._logs.read()
        self._progress_file.read(members)
        if paused:
            self._progress_file.meter.forget()
            self._logs.meter.forget()
        told, logged = self._progress_file.meter.take(), self._logs.meter.take()
        speed, source = (told, "progress file") if self._progress_file.meter.has_steps else (logged, "log")
        speed_from = None if speed is None else source
        return Progress(self._job, speed, self._progress_file.checkpoint_s, out_of_memory, speed_from)

    def log_sizes(self) -> dict[str, int]:
        return self._logs.sizes()

    def close(self) -> None:
        self._logs.close()
        self._progress_file.close()


class _Log(NamedTuple):
    tail: Tail
    parser: LogParser
    relayed: bool


class _Logs:
    """Steps and errors count from the end of each as it was found: what it held may be an earlier run's."""

    def __init__(self) -> None:
        self.meter = Speedometer()
        self._open: dict[tuple[int, int], _Log] = {}

    def find(self, member: Member) -> None:
        for stream in (1, 2):
            for pid in member.kin:
                if tail := Tail.open(f"/proc/{pid}/fd/{stream}", follow_link=True):
                    self._add(_Log(tail, LogParser(), relayed=pid != member.pid))
                    break

    def read(self) -> bool:
        """Whether a GPU ran out of memory."""
        out_of_memory = False
        for tail, parser, relayed in self._open.values():
            if chunk := tail.read():
                lines, reported = parser.feed(chunk)
                self.meter.feed(tail.identity, lines, replace(chunk, relayed=True) if relayed else chunk)
                out_of_memory |= reported
        return out_of_memory

    def sizes(self) -> dict[str, int]:
        return {log.tail.path: log.tail.size for log in self._open.values()}

    def close(self) -> None:
        for log in self._open.values():
            log.tail.close()

    def _add(self, log: _Log) -> None:
        if log.tail.identity in self._open or len(self._open) == MAX_LOGS:
            log.tail.close()
        else:
            self._open[log.tail.identity] = log
            earlier_lines, _ = LogParser().feed(log.tail.look_back())
            self.meter.recall(log.tail.identity, earlier_lines)


class _ProgressFile:
    def __init__(self, first: Member) -> None:
        self.meter = Bars()
        self.checkpoint_s: float | None = None
        self._uid = first.user.uid
        self._path = next(filter(None, map(_named_by, first.kin)), None)
        self._parser = ProgressFileParser()
        self._tail = self._open([first])
        if self._tail:
            self._recall_checkpoint(self._tail)

    def read(self, members: Sequence[Member]) -> None:
        if not self._tail and (tail := self._open(members)):
            tail.rewind()  # it was made since the last look, so all of it is new
            self._tail = tail
        if self._tail and (chunk := self._tail.read()):
            lines, checkpoint = self._parser.feed(chunk)
            self.meter.feed(None, lines, replace(chunk, gap=False))  # these steps count on through epochs
            if checkpoint:
                self.checkpoint_s = chunk.before_s

    def close(self) -> None:
        if self._tail:
            self._tail.close()

    def _open(self, members: Sequence[Member]) -> Tail | None:
        if not self._path:
            return None
        root = b"/proc/%d/root" % members[0].pid if members else b""  # the job may have a /tmp of its own
        tail = Tail.open(root + self._path, follow_link=False)
        if tail and tail.owner != self._uid:  # anyone can guess its name and make it first
            tail.close()
            return None
        return tail

    def _recall_checkpoint(self, tail: Tail) -> None:
        """Of the lines from before the agent looked, only the last has a known time."""
        tail.rewind(len(b"\ncheckpoint\n"))
        chunk = tail.read()
        if chunk and chunk.data.removeprefix(b"\n") == b"checkpoint\n":
            self.checkpoint_s = tail.modified_s()


def _named_by(pid: int) -> bytes | None:
    try:
        named = _PROGRESS_FILE.search(Path(f"/proc/{pid}/environ").read_bytes())
    except OSError:
        return None
    return named[1] if named else None
