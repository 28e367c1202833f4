"""Decides when the next cycle runs: on the clock, and sooner when a job is submitted or ends."""

import threading
import time

HURRY_S = 1.5  # after a submission is announced, for sbatch to reach Slurm
HURRIED_GAP_S = 0.25


class Ticker:
    def __init__(self, poll_s: float) -> None:
        self._poll_s = poll_s
        self._changed = threading.Condition()
        self._hurry_until_s = 0.0
        self._wanted = self._started = self._finished = 0  # numbers of cycles
        self._started_s = 0.0
        self._stopped = False

    @property
    def is_awaited(self) -> bool:
        """Whether somebody asked for the cycle that is running."""
        return self._wanted >= self._started

    def hurry(self) -> None:
        with self._changed:
            self._hurry_until_s = time.monotonic() + HURRY_S
            self._changed.notify_all()

    def run_now(self, wait_s: float) -> None:
        """Have a cycle start after this moment, and wait for its end."""
        with self._changed:
            self._wanted = wanted = self._started + 1
            self._changed.notify_all()
            self._changed.wait_for(lambda: self._finished >= wanted or self._stopped, wait_s)

    def stop(self) -> None:
        with self._changed:
            self._stopped = True
            self._changed.notify_all()

    def next_cycle(self) -> bool:
        """Wait until it is due. False when the daemon is to stop."""
        with self._changed:
            self._finished, ended_s = self._started, time.monotonic()
            self._changed.notify_all()
            # However often it is called, the loop rests for a part of the time that a long cycle took.
            took_s = ended_s - self._started_s if self._started else 0
            while self._started and not self._stopped:
                gap_s = max(self._poll_s - took_s, took_s)
                if self._wanted > self._started:
                    gap_s = max(took_s - 1, 0)
                elif self._hurry_until_s > self._started_s:
                    gap_s = min(gap_s, max(HURRIED_GAP_S, took_s))
                if (left_s := ended_s + gap_s - time.monotonic()) <= 0:
                    break
                self._changed.wait(left_s)
            self._started, self._started_s = self._started + 1, time.monotonic()
            return not self._stopped
