"""The answer to `eaco status`."""

from typing import Any

import msgspec

from eaco_slurm.core.model import Gpu
from eaco_slurm.core.state.ledger import Ledger
from eaco_slurm.daemon.cycle import Cycle
from eaco_slurm.daemon.scene import Holder, Scene
from eaco_slurm.history.tables import JobRow


def status(loop: Cycle, scene: Scene, user: str | None, now_s: float) -> dict[str, Any]:
    """`user` sees that other jobs are there, but not whose they are. None sees everything."""
    gpus = (Gpu(name, slot) for name, node in sorted(scene.world.nodes.items()) for slot in range(node.gpu_count))
    return {
        "time_s": scene.world.now_s,
        "stale": now_s - scene.world.now_s > loop.settings.daemon.stale_s,
        "placing": not loop.why_not_placing,
        "why_not": loop.why_not_placing or None,
        "dropped_readings": loop.dropped_readings,
        "gpus": [_gpu(loop, scene, gpu, user) for gpu in gpus],
    }


def slack_s(row: JobRow | None) -> float | None:
    """None for a job that has no budget, or has ended."""
    ledger = row.ledger if row and row.max_slowdown else None
    return msgspec.json.decode(ledger, type=Ledger).slack_s if ledger else None


def _gpu(loop: Cycle, scene: Scene, gpu: Gpu, user: str | None) -> dict[str, Any]:
    node, reading, residents = scene.world.nodes[gpu.node], scene.reading(gpu), scene.residents.get(gpu, [])
    readings = ("uuid", "util_pct", "memory_used_mib", "memory_total_mib", "power_w")
    return {
        "node": gpu.node,
        "slot": gpu.slot,
        "model": node.model,
        "awake": node.awake,
        "fresh": reading is not None,
        "trouble": scene.trouble(gpu) or (None if node.usable else "its node takes no jobs"),
        **{name: reading and getattr(reading, name) for name in readings},
        "jobs": [_job(loop, holder, _role(holder, residents), user) for holder in residents],
    }


def _role(holder: Holder, residents: list[Holder]) -> str:
    if not holder.job.pinned_slots:
        return "exclusive"
    return "alone" if len(residents) == 1 else "host" if holder is residents[0] else "guest"


def _job(loop: Cycle, holder: Holder, role: str, user: str | None) -> dict[str, Any]:
    job, row = holder.job, loop.records.row_of(holder.job)
    state = "paused" if job.is_paused else "starting" if job.is_waiting else "running"
    private = {
        "job": job.id,
        "user": job.user,
        "name": job.name,
        "slowdown": row and row.slowdown,
        "slack_s": slack_s(row),
    }
    return {"role": role, "state": state, **(private if user in (None, job.user) else dict.fromkeys(private))}
