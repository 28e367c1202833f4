"""Every change that EaCO makes to a job.

Each writes the job's note no later than the change itself, so whoever finds the job halfway can undo it.
"""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from eaco_slurm.slurm import control
from eaco_slurm.slurm.commands import SlurmError
from eaco_slurm.slurm.formats import gres
from eaco_slurm.slurm.formats.note import Note, Step
from eaco_slurm.slurm.job import FAR_S, QueuedJob
from eaco_slurm.slurm.read import queue
from eaco_slurm.slurm.request import Request

SURE_LEASE_S = 10  # left of a lease, for it to outlast the cycle that pins the job


@dataclass(frozen=True, slots=True)
class Pin:
    nodes: Sequence[str]
    slots: Sequence[int]  # the same on each node
    model: str
    other_nodes: Iterable[str]
    now_s: float
    until_s: int
    limit_min: int | None = None  # a stretched time limit
    priority: int | None = None  # a raised one
    limited: bool = False


def lease(job: QueuedJob, until_s: int) -> None:
    """Keep a waiting job from starting before `until_s`."""
    _update(job, Note(Step.LEASE, until_s, begin_s=job.begin_s), {"StartTime": _at(until_s)})


def pin(job: QueuedJob, request: Request, to: Pin) -> None:
    """Turn the job's GPUs into shards of the chosen devices and let it start. On any error it is as it was."""
    note = Note(Step.PIN, to.until_s, placed_ms=round(to.now_s * 1000), restarts=job.restarts, was=request.was)
    note = replace(note, limited=int(to.limited))
    shards = [f"gres/shard:{to.model}_{slot}:1" for slot in to.slots]
    change = {**request.change, "TresPerNode": ",".join([*request.other_gres, *shards])}
    change["ReqNodeList"] = ",".join(to.nodes)
    if request.may_spread:
        change["ExcNodeList"] = ",".join(to.other_nodes)
    if to.limit_min and job.limit_min:
        note = replace(note, own_limit_min=job.limit_min, stretched_min=to.limit_min)
        change["TimeLimit"] = str(to.limit_min)
    has_queued = job.eligible_s <= to.now_s
    at_once = has_queued and job.account and not request.clear
    start = {}
    if priority := to.priority or (job.priority if has_queued and not at_once else 0):
        note = replace(note, boosted=1, nice=job.nice)
        start["Priority"] = str(priority)
    try:
        if at_once:
            # Where limits are enforced, a new start time would wipe the job's age. Naming its account makes Slurm
            # refuse the update if the job has just started, before it takes ReqNodeList as an order to shrink.
            _update(job, note, {"Account": job.account, **change, **start})
            _verify(job, to)
        else:
            _pin_under_lease(job, note, request.clear, change, to)
            _update(job, note, {"StartTime": "now", **start})
    except SlurmError:
        with suppress(SlurmError):  # else the note's expiry undoes it
            for now in reread(job):  # Slurm may have applied a part of an update, and not its note
                hand_back(replace(now, note=replace(now.note, was=request.was)))
        raise


def _pin_under_lease(job: QueuedJob, note: Note, clear: Mapping[str, str], change: Mapping[str, str], to: Pin) -> None:
    if job.eligible_s - to.now_s < SURE_LEASE_S:
        lease(job, to.until_s)  # which fails if the job has just started
    if clear:
        # Until the next update the job has no GPUs at all, so no lease may run out and let it start.
        _update(job, note, {**clear, "StartTime": _at(to.until_s + FAR_S)})
    _update(job, note, {**change, "StartTime": _at(to.until_s)})
    _verify(job, to)


def hand_back(job: QueuedJob, then: Note | None = None) -> None:
    """Give a waiting job its own request, time limit, priority and start time back.

    A job that has started cannot change, so it only goes on running if it was paused. `then` is the note to leave; a
    lease in it is applied.
    """
    note, then = job.note, then or Note()
    if job.is_running:
        if job.state == "STOPPED" or note.step is Step.PAUSE:
            signal_all(job, "CONT")
        _update(job, replace(note, step=Step.PIN) if job.pinned_slots else Note(), {})
        return
    change = dict(note.was)
    if job.own_limit_min != job.limit_min:
        if job.is_leaving:  # Slurm refuses a new limit while it preempts a job, so the note must stay for a second go
            then = note
        else:
            change["TimeLimit"] = str(job.own_limit_min)
    if note.boosted:
        if not any(now.is_held for now in reread(job)):  # a hold's release resets the priority too
            control.release(job.id)
        change["Nice"] = str(note.nice)
    if then.step is Step.LEASE:
        change["StartTime"] = _at(then.until_s)
    elif note.step is Step.RESTART and not job.is_leaving:
        change["StartTime"] = "now"  # in place of the two minutes for which Slurm defers a requeued job
    elif job.is_deferred_by_eaco:
        change["StartTime"] = _at(note.begin_s) if note.begin_s else "now"
    if note.was and then != note:
        _update(job, note, change)  # Slurm writes the note before it checks the rest, so that goes last
        change = {}
    _update(job, then, change)


def stretch(job: QueuedJob, limit_min: int) -> None:
    note = replace(job.note, own_limit_min=job.own_limit_min or 0, stretched_min=limit_min)
    _update(job, note, {"TimeLimit": str(limit_min)})


def pause(job: QueuedJob, until_s: int) -> None:
    """By signal, because `scontrol suspend` would give the job's cores away."""
    _update(job, replace(job.note, step=Step.PAUSE, until_s=until_s), {})
    signal_all(job, "STOP")


def restart(job: QueuedJob, until_s: int) -> None:
    """Requeue the job. Once it waits again, `hand_back` lets it start at once."""
    note = replace(job.note, step=Step.RESTART, until_s=until_s)
    if job.has_ended:  # Slurm lets nobody write its note until it waits again
        control.requeue(job.id)
        with suppress(SlurmError):  # without the note it is rerun all the same, at worst after Slurm's two minutes
            _update(job, note, {})
    else:
        _update(job, note, {})
        control.requeue_unless_ended(job.id)


def ask_for_checkpoint(job: QueuedJob, signal: str) -> None:
    """As sbatch's --signal: to the job's steps, or after `B:` to its batch shell."""
    shell, _, name = signal.rpartition(":")
    control.signal(job.id, name, "batch" if shell else "steps")


def signal_all(job: QueuedJob, name: str) -> None:
    """Each of these calls misses a part of the job: the first the batch script, the second its steps' tasks."""
    control.signal(job.id, name, "steps")
    control.signal(job.id, name, "full")


def reread(job: QueuedJob) -> list[QueuedJob]:
    """The job as it is now, if Slurm still has it."""
    return [now for now in queue.read([job.id]) if now.id == job.id]


def _verify(job: QueuedJob, to: Pin) -> None:
    for now in reread(job):
        still_whole = any(gres.count(listing, "gpu") for listing in now.asked[1:5])
        if now.pinned_slots == tuple(sorted(to.slots)) and set(now.nodes) == set(to.nodes) and not still_whole:
            return
    raise SlurmError("Slurm does not show the job as it was pinned")


def _update(job: QueuedJob, note: Note, change: Mapping[str, str]) -> None:
    # AdminComment comes with every update: it tells job_submit.lua that an administrator is calling.
    control.update(job.id, {"AdminComment": note.written_into(job.comment), **change})


def _at(time_s: int) -> str:
    return f"uts{time_s}"
