"""Keeps the simulated queue short, since every cycle takes time for every waiting job."""

from collections import Counter, defaultdict

from eaco_slurm.sim.scenario import QueueDepth
from eaco_slurm.sim.world import Life


class Admission:
    """Of one partition."""

    def __init__(self, depth: QueueDepth) -> None:
        self._depth = depth
        self._queued: set[Life] = set()
        self._of_user = Counter[str]()
        self._outside: dict[str, list[Life]] = defaultdict(list)  # by user, in order

    def admits(self, life: Life) -> bool:
        """Whether the job is submitted now. If not, `after_start_of` gives it back later."""
        if life in self._queued:
            return True
        user = life.arrival.user
        if len(self._queued) < self._depth.in_all and self._of_user[user] < self._depth.per_user:
            self._add(life)
            return True
        self._outside[user].append(life)
        return False

    def after_start_of(self, life: Life) -> Life | None:
        """The job that takes its place in the queue."""
        self._queued.remove(life)
        self._of_user[life.arrival.user] -= 1
        lines = (line for user, line in self._outside.items() if line and self._of_user[user] < self._depth.per_user)
        first = min(lines, key=lambda line: line[0].arrival.submit_s, default=None)
        if first is None:
            return None
        self._add(first[0])
        return first.pop(0)

    def _add(self, life: Life) -> None:
        self._queued.add(life)
        self._of_user[life.arrival.user] += 1
