"""A checkpoint: the seconds of work done, in a file."""

import os
import signal
from pathlib import Path


class Checkpoint:
    def __init__(self, path: Path | None, ignore_signal: bool) -> None:
        self._path = path
        self.asked = False  # by SIGUSR1
        self.read_only = False
        if ignore_signal:
            signal.signal(signal.SIGUSR1, signal.SIG_IGN)
        elif path:
            signal.signal(signal.SIGUSR1, self._ask)

    def load(self) -> float | None:
        return float(self._path.read_text()) if self._path and self._path.exists() else None

    def save(self, work_s: float) -> None:
        self.asked = False
        if self.read_only or not self._path:
            return
        draft = self._path.with_name(self._path.name + ".new")
        draft.write_text(f"{work_s:.3f}\n")
        draft.replace(self._path)
        if progress_file := os.environ.get("EACO_PROGRESS_FILE"):
            with Path(progress_file).open("a") as progress:
                progress.write("checkpoint\n")

    def _ask(self, *_: object) -> None:
        self.asked = True
