"""Gives each waiting job, by rank, a place or the reason that it has none."""

from collections.abc import Hashable, Iterator

from eaco_slurm.core.actions import Place, Queue, Wait
from eaco_slurm.core.model import Snapshot, Waiting
from eaco_slurm.core.place.candidates import Candidates
from eaco_slurm.core.place.search import Choice, Search
from eaco_slurm.core.predict.interference import Interference, Workload
from eaco_slurm.core.state.job import TrackedJob
from eaco_slurm.core.state.tracker import Tracker

# A cycle's work is bounded, like that of Slurm's backfill. Jobs further down the queue get no answer in this cycle.
NODES_PER_CYCLE = 1200
NODES_PER_JOB = (2, 64)
SCANS_PER_NODE = 1000  # that take as long as examining one
LEAST_EFFORT = 2  # counted for a search that finds no node to examine


class Placement:
    def __init__(self, snapshot: Snapshot, tracker: Tracker, candidates: Candidates, model: Interference) -> None:
        self._snapshot, self._tracker, self._candidates = snapshot, tracker, candidates
        self._budgets, self._model = candidates.budgets, model
        self._effort = 0
        self._no_room: dict[Hashable, Queue] = {}
        self._scouts: dict[Workload, str] | None = None
        least, most = NODES_PER_JOB
        self._breadth = min(max(NODES_PER_CYCLE // (2 * len(snapshot.waiting)), least), most)

    def actions(self) -> Iterator[Place | Wait | Queue]:
        for waiting in sorted(self._snapshot.waiting, key=lambda waiting: -waiting.rank):
            if self._effort + self._candidates.scanned / SCANS_PER_NODE >= NODES_PER_CYCLE:
                return
            yield self._answer(waiting)

    def _answer(self, waiting: Waiting) -> Place | Wait | Queue:
        job = waiting.job
        tracked = self._tracker.track(job)
        if tracked.gpus:
            return Wait(job.id, "its last try has not ended yet")
        self._tracker.refresh_profile(tracked)
        if scout := self._scout_of(tracked, waiting):
            return Wait(job.id, f"its sweep waits for the readings of job {scout}")
        twin = job.signature, job.gpus_per_node, job.node_count, waiting.sweep, waiting.nodes, waiting.rank
        if waiting.sweep is not None and not tracked.ledger.restarts and (queue := self._no_room.get(twin)):
            return Queue(job.id, queue.reason, queue.refused)
        search = Search(tracked, waiting, self._budgets.of(tracked), self._candidates, self._model)
        choice = search.best(self._breadth, self._snapshot.same_slots, tracked.moved_off)
        if tracked.moved_off and (choice is None or not (choice.fits or choice.offers[0].capacity.companies)):
            choice = search.best(self._breadth, self._snapshot.same_slots)  # what it moved for has gone
        self._effort += max(search.examined, LEAST_EFFORT)
        if choice is None or not choice.fits:
            search.explain_closed()
        if choice is None:
            reason = f"no GPUs are free for it, and {search.why_alone or 'no job can host it'}"
            self._no_room[twin] = Queue(job.id, reason, tuple(search.refused))
            return self._no_room[twin]
        self._tracker.note_placed(tracked, self._snapshot.now_s)
        self._candidates.take(tracked, waiting, choice.gpus)
        if self._scouts is not None and job.shares:
            self._scouts.setdefault(tracked.workload, job.id)
        hosts = tuple(host.job.id for host in choice.hosts)
        return Place(job.id, choice.gpus, _reason(choice, search), hosts, choice.slowdown, tuple(search.refused))

    def _scout_of(self, tracked: TrackedJob, waiting: Waiting) -> str | None:
        """The task that this one's sweep has sent ahead, while its readings are worth waiting for."""
        now_s, wait_s = self._snapshot.now_s, self._budgets.rules.sweep_wait_s
        could_pack = self._snapshot.sharing and tracked.job.shares and tracked.job.restartable
        if waiting.sweep is None or not could_pack or tracked.profile or now_s - waiting.since_s >= wait_s:
            return None
        if self._scouts is None:
            self._scouts = {
                other.workload: other.job.id
                for other in self._tracker.jobs.values()
                if other.gpus and now_s - (now_s if other.ledger.start_s is None else other.ledger.start_s) < wait_s
            }
        return self._scouts.get(tracked.workload)


def _reason(choice: Choice, search: Search) -> str:
    if choice.fits:
        hosts = ", ".join(host.job.id for host in choice.hosts)
        return f"it joins {hosts}, where it is predicted to run {choice.slowdown:.2f} times as long"
    return f"it starts alone: {search.why_alone or 'no company both fits and saves energy'}"
