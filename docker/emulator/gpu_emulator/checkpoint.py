"""A checkpoint on SIGUSR1: the seconds of work done, in a file."""

import os
import signal
from pathlib import Path


class Checkpoint:
    def __init__(self, path: Path | None, ignore_signal: bool) -> None:
        self._path = path
        self._asked = False
        if ignore_signal:
            signal.signal(signal.SIGUSR1, signal.SIG_IGN)
        elif path:
            signal.signal(signal.SIGUSR1, self._ask)

    def load(self) -> float | None:
        return float(self._path.read_text()) if self._path and self._path.exists() else None

    def save_if_asked(self, work_s: float) -> None:
        if not (self._asked and self._path):
            return
        self._asked = False
        draft = self._path.with_name(self._path.name + ".new")
        draft.write_text(f"{work_s:.3f}\n")
        draft.replace(self._path)
        if progress_file := os.environ.get("EACO_PROGRESS_FILE"):
            with Path(progress_file).open("a") as progress:
                progress.write("checkpoint\n")

    def _ask(self, *_: object) -> None:
        self._asked = True
