"""What a place costs: alpha times the energy that the job adds there, plus (1 - alpha) times the time that jobs lose.

The work itself takes the same energy anywhere. What differs is how much longer a node stays awake, and how long GPUs
are taken that would otherwise spare a later job from waking one.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

from eaco_slurm.core.admission import Fit
from eaco_slurm.core.model import Node
from eaco_slurm.core.outlook import Outlook, Outlooks
from eaco_slurm.core.rules import Rules
from eaco_slurm.core.tenant import Tenant

GPU_WEIGHT = 0.4  # the part of a node's static power that is charged by the GPU, the rest by the node
BUSY_BONUS = 0.2  # a busy host has few guests that fit, so one that does should go there
BEST_FIT = 0.02  # keeps the emptier nodes free for larger jobs, where all else is equal


class Pick(NamedTuple):
    """Some GPUs of a node: free ones, or those of one company."""

    slots: tuple[int, ...]
    fit: Fit | None = None


class End(NamedTuple):
    in_s: float
    spread_s: float


def static_w(node: Node) -> float:
    return max(node.base_w + node.gpu_count * node.gpu_idle_w, 1.0)


def last_end(tenants: Sequence[Tenant], outlooks: Outlooks) -> End:
    end = End(0.0, 0.0)
    for tenant in tenants:
        view = outlooks.of(tenant)
        if view.left_s >= end.in_s:
            end = End(view.left_s, view.spread_s)
    return end


def price_j(outlook: Outlook, node: Node, end: End, free: int, picks: Sequence[Pick], outlooks: Outlooks) -> float:
    """The cost of `picks` on a node that has `free` GPUs and would otherwise empty at `end`."""
    rules, left_s = outlooks.rules, outlook.left_s
    if not rules.align_ends:
        return _price_now_j(outlook, node, end, free, picks, outlooks)
    own_lost_s, hosts_lost_s = _lost_s(left_s, picks, outlooks)
    own_end = End(left_s + own_lost_s, outlook.spread_s)
    hosts_end_s = max([end.in_s, *(outlooks.of(host).left_s + lost_s for host, lost_s in hosts_lost_s.items())])
    awake_s = hosts_end_s - end.in_s + _outlasts_s(own_end, End(hosts_end_s, end.spread_s))
    if not end.in_s and not node.awake:
        awake_s += rules.trial_s
    hosts_gpu_s = sum(lost_s * host.job.gpus for host, lost_s in hosts_lost_s.items())
    taken_gpu_s, extra_j, gpus = hosts_gpu_s, 0.0, 0
    for slots, fit in picks:
        gpus += len(slots)
        if fit is None:
            taken_gpu_s += len(slots) * own_end.in_s * (1 + BEST_FIT * (free - len(slots)))
            continue
        alone_s = _outlasts_s(own_end, last_end(fit.hosts, outlooks))
        together_s = max(own_end.in_s - alone_s, 0.0)
        taken_gpu_s += len(slots) * (alone_s + BUSY_BONUS * (1 - fit.load) * own_end.in_s)
        extra_j += len(slots) * fit.extra_w * together_s
    gpu_w = static_w(node) / node.gpu_count
    energy_j = (1 - GPU_WEIGHT) * static_w(node) * awake_s + GPU_WEIGHT * gpu_w * taken_gpu_s + extra_j
    return rules.alpha * energy_j + (1 - rules.alpha) * gpu_w * (hosts_gpu_s + gpus * own_lost_s)


def least_price_j(outlook: Outlook, node: Node, end: End, gpus: int, load: float | None, rules: Rules) -> float:
    """A quick figure below the price of any place on the node. `load` is its busiest host's, if it could join one."""
    awake_s = max(outlook.left_s - end.in_s, 0.0) if rules.align_ends or not end.in_s else 0.0
    taken_s = (
        outlook.left_s if load is None else min(awake_s + BUSY_BONUS * (1 - load) * outlook.left_s, outlook.left_s)
    )
    return rules.alpha * static_w(node) * ((1 - GPU_WEIGHT) * awake_s + GPU_WEIGHT * taken_s * gpus / node.gpu_count)


def _price_now_j(outlook: Outlook, node: Node, end: End, free: int, picks: Sequence[Pick], outlooks: Outlooks) -> float:
    """The same with no regard to when jobs end: as if the node stayed as it is now for the job's whole run."""
    taken = lost = 0.0
    for slots, fit in picks:
        if fit is None:
            taken += len(slots) * (1 + BEST_FIT * (free - len(slots)))
        else:
            taken += len(slots) * BUSY_BONUS * (1 - fit.load)
            lost += (1 - 1 / fit.slowdown) * (len(slots) + sum(host.job.gpus for host in fit.hosts))
    alpha = outlooks.rules.alpha
    nodes = (1 - GPU_WEIGHT) * (not end.in_s) + GPU_WEIGHT * (taken + lost) / node.gpu_count
    return (alpha * nodes + (1 - alpha) * lost / node.gpu_count) * static_w(node) * outlook.left_s


def _lost_s(left_s: float, picks: Sequence[Pick], outlooks: Outlooks) -> tuple[float, dict[Tenant, float]]:
    """The time that the job and each host would lose. A job runs at the speed of its slowest GPU."""
    own_s, hosts_s = 0.0, dict[Tenant, float]()
    for _, fit in picks:
        if fit is not None:
            for host, slowdown in zip(fit.hosts, fit.host_slowdowns, strict=True):
                together_s = min(left_s, outlooks.of(host).left_s)
                own_s = max(own_s, together_s * (fit.slowdown - 1))
                hosts_s[host] = max(hosts_s.get(host, 0.0), together_s * (slowdown - host.slowdown.value))
    return own_s, hosts_s


def _outlasts_s(one: End, other: End) -> float:
    """By how much `one` is expected to end after `other`, counting as nothing the cases where it ends before."""
    if not other.in_s:
        return one.in_s
    gap_s = one.in_s - other.in_s
    blur_s = min(0.8 * math.hypot(one.spread_s, other.spread_s), math.sqrt(one.in_s * other.in_s) / 2)
    return (gap_s + math.hypot(gap_s, blur_s)) / 2
