"""Carries out what concerns jobs that have started: pauses, restarts, time limits, and pins that came to nothing."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from eaco_slurm.core.actions import Pause, Resume
from eaco_slurm.core.model import Running
from eaco_slurm.core.state.ledger import Ledger
from eaco_slurm.daemon.hands import Hands
from eaco_slurm.daemon.ingest.job_records import JobRecords
from eaco_slurm.daemon.scene import Scene
from eaco_slurm.daemon.survey import World
from eaco_slurm.daemon.verdict import Verdict
from eaco_slurm.settings import Settings
from eaco_slurm.slurm import changes, release
from eaco_slurm.slurm.formats.note import Note, Step
from eaco_slurm.slurm.job import QueuedJob

SPURNED_PINS = 10  # for so many times `pin_s`, a job whose pin failed is left to Slurm
RERUN = "it ran out of memory in company, so it is rerun alone"
SETTLE_S = 2  # between a requeue and the next start, or slurmd takes the new credential for the revoked one


class Warden:
    def __init__(self, settings: Settings, records: JobRecords, hands: Hands) -> None:
        self.asked_s: dict[str, float] = {}  # jobs that have been asked for a checkpoint, and when
        self.deaf: set[str] = set()  # those that did not confirm one, and so are not moved
        self.checkpointed_s: dict[str, float] = {}
        self._settings, self._records, self._hands = settings, records, hands
        self._spurned: dict[str, tuple[float, str]] = {}
        self._move_reasons: dict[str, str] = {}

    def spurn(self, job_id: str, reason: str, now_s: float) -> None:
        self._spurned[job_id] = now_s + SPURNED_PINS * self._settings.daemon.pin_s, reason

    def spurned(self, now_s: float) -> dict[str, str]:
        """The jobs that are left to Slurm, each with the reason."""
        self._spurned = {job_id: entry for job_id, entry in self._spurned.items() if entry[0] > now_s}
        rerun = (row.job for row in self._records.rows.values() if row.out_of_memory_s)
        reasons = dict.fromkeys(rerun, RERUN)
        return {job_id: reason for job_id, (_, reason) in self._spurned.items()} | reasons

    def forget(self, job_id: str) -> None:
        for known in (self.asked_s, self.checkpointed_s, self._move_reasons):
            known.pop(job_id, None)
        self.deaf.discard(job_id)

    def follow_up(self, world: World) -> bool:
        """Take the next step with each job that is between two. Returns whether any job was changed."""
        changed = [self._follow_up(job, world) for job in world.jobs if job.note.was or job.note.step is Step.RESTART]
        return any(changed)

    def carry_out(self, verdict: Verdict, scene: Scene) -> None:
        now_s = scene.world.now_s
        for action in verdict.orders:
            job = scene.holders[action.job].job
            if not job.is_running:
                continue
            if isinstance(action, Pause):
                until_s = math.ceil(now_s + self._settings.policy.max_pause_s)
                self._do(job, "pause", action.reason, partial(changes.pause, job, until_s), 3)
            elif isinstance(action, Resume):
                self._do(job, "resume", action.reason, partial(changes.hand_back, job), 3)
            elif action.at_checkpoint:
                self._ask_for_checkpoint(job, action.reason, now_s)
            else:
                self._restart(job, action.reason, now_s)
        ordered = {action.job for action in verdict.orders}  # their notes have just changed
        for running, ledger in verdict.ledgers:
            if running.job.id not in ordered:
                self._grow_limit(running, ledger, scene)

    def _grow_limit(self, running: Running, ledger: Ledger, scene: Scene) -> None:
        """Give a job back the time that it has lost beyond what its limit was stretched for."""
        job, described = scene.holders[running.job.id].job, running.job
        if not (
            job.is_running and job.limit_min and described.time_limit_s and job.note.stretched_min == job.limit_min
        ):
            return
        lost_s = scene.world.now_s - running.start_s - ledger.progress_s + ledger.saved_s * bool(ledger.restarts)
        wanted_min = math.ceil((described.time_limit_s + lost_s + self._settings.policy.reserve_s) / 60)
        nodes = {gpu.node for gpu in running.gpus}
        ends_s = [
            one.start_s for one in scene.world.reservations if one.start_s > running.start_s and one.nodes & nodes
        ]
        most_s = [end_s - running.start_s for end_s in (*ends_s, described.deadline_s) if end_s]
        limit_min = min(wanted_min, *(int(s // 60) for s in (*most_s, described.max_runtime_s or 60 * wanted_min)))
        if limit_min > job.limit_min:
            reason = f"it has lost {lost_s:.0f} s, so its time limit is now {limit_min} min"
            self._do(job, "stretch", reason, partial(changes.stretch, job, limit_min))

    def _follow_up(self, job: QueuedJob, world: World) -> bool:
        now_s, row = world.now_s, self._records.row_of(job)
        starved_s = (
            row.out_of_memory_s if row and row.out_of_memory_s and row.try_start_s < row.out_of_memory_s else None
        )
        if job.has_ended:
            died_of_it = starved_s and abs((job.end_s or 0) - starved_s) <= self._settings.daemon.stale_s
            if died_of_it and job.state == "FAILED" and job.restartable:
                return self._restart(job, RERUN, now_s)
            return False
        if job.is_waiting and (job.note.step is Step.RESTART or (starved_s and job.was_requeued)):
            return now_s - job.submit_s >= SETTLE_S and self._requeued(job, now_s)
        if job.is_running and job.id in self.asked_s:
            return self._await_checkpoint(job, now_s)
        self.asked_s.pop(job.id, None)
        if job.is_waiting and not job.was_requeued and (reason := _why_hopeless(job, world)):
            if job.reason == "BadConstraints":
                self.spurn(job.id, reason, now_s)
            is_ready = not job.is_held and job.begin_s <= now_s
            lease = (
                Note(Step.LEASE, int(now_s + self._settings.daemon.lease_s))
                if is_ready and not job.deadline_s
                else None
            )
            return self._do(job, "unpin", reason, partial(changes.hand_back, job, lease))
        if reason := release.overdue(job, now_s):
            if job.is_waiting and not job.was_requeued:
                self.spurn(job.id, reason, now_s)
            return self._do(job, "unpin" if job.is_waiting else "resume", reason, partial(changes.hand_back, job))
        return False

    def _requeued(self, job: QueuedJob, now_s: float) -> bool:
        """Put a job that EaCO has requeued under a lease, in place of Slurm's two minutes."""
        lease = Note(Step.LEASE, int(now_s + self._settings.daemon.lease_s))
        job = replace(job, note=replace(job.note, step=Step.RESTART))
        return self._hands.change(job, "unpin", partial(changes.hand_back, job, None if job.deadline_s else lease))

    def _ask_for_checkpoint(self, job: QueuedJob, reason: str, now_s: float) -> None:
        def ask() -> None:
            if job.is_paused:
                changes.hand_back(job)
            changes.ask_for_checkpoint(job, job.marker.checkpoint_signal if job.marker else "")

        if job.id not in self.asked_s and self._do(job, "signal", f"it is asked for a checkpoint: {reason}", ask):
            self.asked_s[job.id], self._move_reasons[job.id] = now_s, reason

    def _await_checkpoint(self, job: QueuedJob, now_s: float) -> bool:
        asked_s, wait_s = self.asked_s[job.id], self._settings.daemon.checkpoint_wait_s
        if self.checkpointed_s.get(job.id, 0) >= asked_s:
            del self.asked_s[job.id]
            return self._restart(job, f"its checkpoint is written: {self._move_reasons.pop(job.id)}", now_s)
        if now_s - asked_s > wait_s:
            del self.asked_s[job.id]
            self.deaf.add(job.id)
            self._hands.record(job, "stay", f"it confirmed no checkpoint in {wait_s:g} s, so it is not moved")
        return False

    def _restart(self, job: QueuedJob, reason: str, now_s: float) -> bool:
        until_s = math.ceil(now_s + self._settings.daemon.pin_s)
        return self._do(job, "restart", reason, partial(changes.restart, job, until_s), 2)

    def _do(self, job: QueuedJob, action: str, reason: str, work: Callable[[], None], updates: int = 1) -> bool:
        done = self._hands.change(job, action, work, updates)
        if done:
            self._hands.record(job, action, reason)
        return done


def _why_hopeless(job: QueuedJob, world: World) -> str:
    """What keeps a pinned job from starting, if waiting will not mend it."""
    if job.is_held:
        return "Slurm cannot meet its pin" if job.reason == "BadConstraints" else "it was put on hold"
    if not job.pinned_slots or job.is_deferred_by_eaco:
        return "its pin was left half done"
    for node in map(world.nodes.get, job.nodes):
        if node is None or not node.usable:
            return "its node has gone"
        if node.taken.intersection(job.pinned_slots):
            return "another job got its GPU first"
    return ""
