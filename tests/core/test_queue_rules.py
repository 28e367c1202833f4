"""What waiting jobs are promised, and how a GPU limit is shared out."""

import math
from dataclasses import replace

from eaco_slurm.core.model import Gpu
from eaco_slurm.daemon import quota
from eaco_slurm.daemon.lineup import Usher
from eaco_slurm.daemon.promises import Plan, Stay
from eaco_slurm.daemon.survey import Survey
from eaco_slurm.settings import Sharing
from eaco_slurm.slurm.read.cluster import Reservation
from tests.daemon.samples import NODES, NOW_S, queued, running, world

GPUS = [Gpu(node, slot) for node in NODES for slot in range(2)]
LIMIT = "ClusterName=c Account=lab UserName=user1(1) Partition= GrpTRES=gres/gpu=4(0)"


def lineup_of(cluster):
    usher = Usher(cluster, Sharing())
    return usher.line_up(Survey(), {}, ""), usher


def plan_of(cluster, ends_s):
    plan = Plan(cluster, [Stay((gpu,), NOW_S + end_s, 4, 0) for gpu, end_s in zip(GPUS, ends_s, strict=True)])
    plan.book_queue(*lineup_of(cluster), {})
    return plan


def test_each_waiting_job_is_promised_the_gpus_that_come_free_first():
    jobs = queued(1, gpus=2, limit_min=10), queued(2, priority=9, limit_min=1), queued(3, gpus=4, node_count=2)
    plan = plan_of(world(*jobs, queued(4, dependency="afterok:9"), queued(5, priority=0)), [100, 900, 300, 400])
    assert [(one.promise.to, one.promise.by_s - NOW_S, set(one.promise.gpus)) for one in plan.bookings] == [
        ("job 2", 100, {GPUS[0]}),
        ("job 1", 400, set(GPUS[2:])),
        ("job 3", 1000, set(GPUS)),
    ]


def test_a_promise_binds_only_those_that_rank_lower_and_stay_longer():
    plan = plan_of(world(queued(1)), [100, math.inf, math.inf, math.inf])
    stays = [(GPUS[0], 101, -1), (GPUS[0], 100, -1), (GPUS[0], 101, 1), (GPUS[1], 101, -1)]
    broken = [plan.broken_by(Stay((gpu,), NOW_S + end_s, 1, 1), rank) for gpu, end_s, rank in stays]
    assert [bool(promise) for promise in broken] == [True, False, False, False]


def test_a_guest_may_not_take_the_cpus_of_a_waiting_job():
    nodes = {name: replace(node, free_cpus=8) for name, node in NODES.items()}
    plan = plan_of(world(queued(1, cpus=10), nodes=nodes), [100, math.inf, math.inf, math.inf])
    assert [bool(plan.broken_by(Stay((GPUS[1],), math.inf, cpus, 1), -1)) for cpus in (2, 3)] == [False, True]


def test_reservations_close_nodes_now_and_bind_everybody_later():
    now, later = (Reservation(f"r{n}", frozenset([f"n{n}"]), NOW_S + 60 * (n - 1), NOW_S + 900) for n in (1, 2))
    cluster = world(reservations=[now, later])
    usher, job = Usher(cluster, Sharing()), queued(1)
    inside = replace(job, asked=job.asked._replace(reservation="r1"))
    assert (usher.nodes_for(job), usher.nodes_for(inside)) == ({"n2"}, {"n1"})
    assert Plan(cluster, []).broken_by(Stay((GPUS[2],), NOW_S + 61, 1, 1), 1e9).to == "reservation r2"


def test_jobs_wait_for_a_gpu_limit_only_while_shards_hide_its_use():
    array = queued(3, array_id=3, tasks=(0, 1, 2))
    waiting = queued(2), array, queued(4, dependency="afterok:1"), queued(5, user="user2")
    for pinned_slots, expected in (((0, 1), ["3_[1-2]", "4"]), ((), [])):
        cluster = world(running(1, gpus=2, pinned_slots=pinned_slots), *waiting, limits=LIMIT)
        assert [job.id for job, _ in quota.apply(cluster, lineup_of(cluster)[0]).values()] == expected


def test_jobs_without_a_limit_cannot_keep_a_waiting_job_off_for_ever():
    plan = plan_of(world(queued(1)), [running(9).limit_s - 50] * 4)
    assert plan.broken_by(Stay((GPUS[0],), NOW_S + queued(2).limit_s, 1, 1), -1).to == "job 1"
