"""What the node's epilog does when a try has ended. Slurm lets no dependant go until the epilog has returned."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Protocol

from eaco_slurm.core import rerun
from eaco_slurm.core.rerun import Cause, EndedTry, Neighbour
from eaco_slurm.settings import Settings
from eaco_slurm.slurm import apply
from eaco_slurm.slurm.formats.hostlists import hosts
from eaco_slurm.slurm.formats.last_words import sign_in
from eaco_slurm.slurm.formats.note import Note
from eaco_slurm.slurm.gateway import Slurm
from eaco_slurm.slurm.job import QueuedJob
from eaco_slurm.slurm.read.ending import Ending

_KILLED = 128  # and the signal's number are the status of a script that did not catch it


class Logs(Protocol):
    def ends(self, since_s: int, whole: bool) -> list[str]: ...

    def append(self, line: str) -> None: ...


def after_try(slurm: Slurm, job: QueuedJob, ending: Ending, logs: Logs, settings: Settings, now_s: float) -> bool:
    """Requeue the job if EaCO has ended its try, and say in its log why another follows. Returns whether it did."""
    if ending.requeued and job.is_restarting:
        logs.append(rerun.restart_line(job.note.why))
    if not (ending.by_itself and job.note.was and job.restartable and job.start_s):
        return False
    once = bool(job.once(settings.sharing.restart_without_consent))
    ended = EndedTry(job.start_s, job.end_s or now_s, failed=ending.status != 0, once=once)
    until_s = math.ceil(now_s + settings.daemon.pin_s)
    if cause := _cause_of_death(slurm, job, ended, logs, settings):
        note = apply.rerun_note(job, cause)
        if cause in (Cause.PORT, Cause.FOLDER):
            note = _kept_off_its_nodes(slurm, job, note, settings)
        apply.requeue_ended(slurm, job, note, until_s)
        logs.append(rerun.rerun_line(cause))
    elif rerun.left_on_signal(ended, job.note.signalled_s, settings.daemon.checkpoint_wait_s):
        apply.requeue_ended(slurm, job, replace(job.note, dies_of_signal=int(_was_killed(ending))), until_s)
        logs.append(rerun.restart_line(job.note.why))
    else:
        return False
    apply.unpin_if_requeued(slurm, job.raw_id)  # EpilogSlurmctld has come too early for that
    return True


def _was_killed(ending: Ending) -> bool:
    """255 is no signal, but the `sys.exit(-1)` of a job that has saved."""
    return _KILLED < ending.status < 255


def _cause_of_death(slurm: Slurm, job: QueuedJob, ended: EndedTry, logs: Logs, settings: Settings) -> Cause | None:
    # The other ranks of a job that has failed can keep their GPUs busy for long, so that is no sign of life.
    sign = sign_in(logs.ends(int(ended.start_s), whole=ended.failed), ended.failed)
    if sign is None and not ended.failed:
        return None  # which spares most jobs a look at the whole queue
    return rerun.cause_of_death(ended, sign, list(_neighbours(slurm, job)), settings.policy)


def _neighbours(slurm: Slurm, job: QueuedJob) -> Iterator[Neighbour]:
    nodes, slots = set(job.held_nodes), set(job.pinned_slots)
    for other in slurm.jobs():
        if other.raw_id == job.raw_id:
            continue
        if other.start_s and not other.is_waiting and nodes.intersection(other.held_nodes):
            left_at = math.inf if other.is_running else other.end_s or math.inf
            came_first = other.note.placed_ms < job.note.placed_ms
            yield Neighbour(not slots.isdisjoint(other.pinned_slots), came_first, left_at)
        # A requeue wipes a job's nodes, and sets its submission's time anew.
        if nodes.intersection(other.note.left_nodes.split(",")):
            on_same_gpu = any(str(slot) in other.note.left_slots.split(",") for slot in slots)
            yield Neighbour(on_same_gpu, came_first=False, left_at=math.inf if other.is_leaving else other.submit_s)


def _kept_off_its_nodes(slurm: Slurm, job: QueuedJob, note: Note, settings: Settings) -> Note:
    """Whole GPUs may be free right beside the job that it clashed with. It avoids that node if like ones will do."""
    from eaco_slurm.slurm.translate import Translator  # not at the top: Slurm waits for the epilog's imports

    state, own = slurm.read(hasty=True), job.held_nodes
    if not state.nodes.keys() >= set(own):
        return note
    first = state.nodes[own[0]]
    others = (state.nodes[name] for name in Translator(state, settings).nodes_for(job).difference(own))
    alike = [
        node
        for node in others
        if node.usable and (node.model, node.gpu_count) == (first.model, first.gpu_count)
        if node.ram_mib >= first.ram_mib and node.features >= first.features
    ]
    if len(alike) < len(own) or note.was.get("ReqNodeList"):
        return note
    excluded = hosts(note.was.get("ExcNodeList", job.asked.excluded_nodes))
    return replace(note, was={**note.was, "ExcNodeList": ",".join([*excluded, *own])})
