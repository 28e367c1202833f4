"""Hands jobs back to Slurm from their notes alone, with no daemon and no database."""

from collections.abc import Iterator

from eaco_slurm.api import marker
from eaco_slurm.slurm import changes
from eaco_slurm.slurm.commands import SlurmError
from eaco_slurm.slurm.formats.note import Note, Step
from eaco_slurm.slurm.job import QueuedJob
from eaco_slurm.slurm.read import queue


def overdue(job: QueuedJob, now_s: float) -> str:
    """Why the job's note is to be undone now, or "". A lease needs no undoing: it runs out by itself."""
    note, expired = job.note, now_s >= job.note.until_s
    if job.is_running and expired and note.step in (Step.PAUSE, Step.RESTART):
        return f"its {note.step} was not completed in time"
    if job.is_waiting and note.step is Step.RESTART:
        return "its restart was not completed in time" if expired else ""
    if job.is_waiting and job.was_requeued:
        return "it was requeued"
    if job.is_waiting and note.was and expired:
        return "it did not start on its pin in time"
    return ""


def release(now_s: float, everything: bool) -> Iterator[tuple[str, str | SlurmError]]:
    """Undo what is overdue, or all that can be undone. Yields each job with the reason, or with what went wrong."""
    for job in queue.read():
        reason, then = overdue(job, now_s), Note()
        if everything and job.is_running and job.note.step in (Step.PAUSE, Step.RESTART):
            reason = "it runs on"
        elif everything and job.is_waiting and _concerns_eaco(job):
            reason, then = "it waits as submitted", Note(Step.RELEASED)
        if not reason:
            continue
        try:
            changes.hand_back(job, then)
        except SlurmError as error:
            yield job.id, error
        else:
            yield job.id, reason


def unpin_if_requeued(raw_id: int) -> None:
    """For EpilogSlurmctld, during which the job is still completing."""
    for job in queue.read([str(raw_id)]):
        if job.raw_id == raw_id and job.was_requeued and not job.is_running:
            restarting = job.note.step is Step.RESTART
            changes.hand_back(job, Note(Step.RESTART, job.note.until_s) if restarting else None)


def _concerns_eaco(job: QueuedJob) -> bool:
    return job.note.step is not Step.RELEASED and bool(job.note.step or marker.PREFIX in job.comment)
