"""A small cluster as the daemon would read it."""

from dataclasses import replace

from eaco_slurm.slurm.formats.note import Note
from eaco_slurm.slurm.gateway import SlurmState
from eaco_slurm.slurm.job import Asked, QueuedJob
from eaco_slurm.slurm.read.cluster import Config, GpuNode, Partition, PerGpu
from eaco_slurm.slurm.read.limits import Limits

NOW_S = 1_800_000_000
NODES = {
    name: GpuNode(name, 2, "v100", 4, frozenset(), True, True, 32, 64000, 64000, frozenset()) for name in ("n1", "n2")
}
PARTITION = Partition("gpu", frozenset(NODES), True, 1, None, "", False, PerGpu())
CONFIG = Config(
    (24, 11, 5), PerGpu(), has_accounting=False, truncates_logs=True, takes_markers=True, partitions={"gpu": PARTITION}
)


def queued(raw_id, gpus=1, cpus=1, **changed):
    asked = Asked(f"cpu={cpus},mem=100M,gres/gpu={gpus}", f"gres/gpu:{gpus}", *[""] * 7)
    texts = {"user": "user1", "account": "lab", "qos": "normal", "partition": "gpu", "name": "job", "state": "PENDING"}
    texts |= {"reason": "Resources", "dependency": "", "comment": "", "nodelist": ""}
    unset = dict.fromkeys(["array_id", "start_s", "end_s", "limit_min", "deadline_s"])
    numbers = {"priority": 1, "nice": 0, "submit_s": NOW_S - 100, "eligible_s": 0, "restarts": 0, "node_count": 1}
    rest = {"tasks": (), "restartable": True, "batch": True, "note": Note(), "asked": asked, "pinned_slots": ()}
    return replace(QueuedJob(raw_id=raw_id, gpus=gpus, **texts, **unset, **numbers, **rest), **changed)


def running(raw_id, **changed):
    return queued(raw_id, **{"state": "RUNNING", "nodelist": "n1", "start_s": NOW_S - 50} | changed)


def slurm_state(*jobs, now_s=NOW_S, limits="", reservations=(), nodes=NODES):
    return SlurmState(now_s, CONFIG, Limits(limits), jobs, nodes, reservations)
