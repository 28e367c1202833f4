"""Puts a scenario's cluster and jobs as slurm.conf and sbatch would."""

import math
import zlib
from dataclasses import replace

from eaco_slurm.api.marker import Marker
from eaco_slurm.sim.scenario import Arrival, Cluster
from eaco_slurm.sim.slurm.site import NodeSpec, Setup, Submission

RESTART_S = 120.0


def setup_of(cluster: Cluster, enforces_time_limits: bool, has_shards: bool = True) -> Setup:
    nodes = [NodeSpec(str(index), cluster.gpus_per_node) for index in range(cluster.nodes)]
    return Setup(
        nodes=tuple(node if has_shards else replace(node, shards=0) for node in nodes),
        backfill=cluster.backfill,
        enforces_time_limits=enforces_time_limits,
        sleep_after_s=cluster.sleep_after_s,
        boot_s=cluster.boot_s,
        completing_s=RESTART_S,
        min_job_age_s=0,
    )


def submission_of(arrival: Arrival, cluster: Cluster, marked: bool) -> Submission:
    """All that Slurm, and so a policy, may know of a job before it runs."""
    # A job without a name is like no other. One that outlasts its limit had that extended.
    digest = (arrival.name or f"job {arrival.id}").encode(errors="replace")
    digest_hex = f"{zlib.crc32(digest):08x}{zlib.adler32(digest):08x}"
    limit_s = arrival.time_limit_s and max(arrival.time_limit_s, arrival.duration_s)
    return Submission(
        arrival.user,
        arrival.gpus,
        nodes=math.ceil(arrival.gpus / cluster.gpus_per_node),
        account=arrival.account or "everyone",
        name=arrival.name,
        limit_min=math.ceil(limit_s / 60) if limit_s else None,
        marker=Marker(digest_hex, digest_hex, restartable=arrival.restartable) if marked else None,
    )
