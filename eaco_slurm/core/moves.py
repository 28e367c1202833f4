"""Moves a job at its checkpoint into company, or off a nearly empty node, when its slack pays for that."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from eaco_slurm.core.actions import Restart
from eaco_slurm.core.admission import Fit, load_of
from eaco_slurm.core.board import Board
from eaco_slurm.core.interference import Interference
from eaco_slurm.core.model import Node, Snapshot, Waiting
from eaco_slurm.core.outlook import Outlook, Outlooks, at_checkpoint, must_ask, stretched_limit_s
from eaco_slurm.core.pricing import Pick, last_end, price_j, static_w
from eaco_slurm.core.rooms import Rooms
from eaco_slurm.core.search import Search
from eaco_slurm.core.tenant import Tenant

PAYBACK = 10.0  # times what a node draws during a restart: the least that a move must save
LEAST_GAIN = 0.25  # of what staying costs, so that noise in the estimates moves nobody
PATIENCE = 0.03  # of the work that a job has left: the time until it is considered again
SEARCHES_PER_CYCLE = 8
NODES_PER_SEARCH = 48


class Mover:
    def __init__(self, rooms: Rooms, model: Interference) -> None:
        self._rooms, self._floor, self._model = rooms, rooms.floor, model
        self._booked_until_s: dict[str, float] = {}  # nodes to which a job is on its way

    def actions(self, tenants: Iterable[Tenant], snapshot: Snapshot, outlooks: Outlooks) -> Iterator[Restart]:
        now_s, rules = snapshot.now_s, outlooks.rules
        self._booked_until_s = {node: until_s for node, until_s in self._booked_until_s.items() if until_s > now_s}
        board, searches = None, 0
        for tenant in tenants:
            if searches == SEARCHES_PER_CYCLE:
                return
            if now_s < tenant.move_review_s or not self._is_free_to_go(tenant, outlooks):
                continue
            tenant.move_review_s = now_s + max(rules.trial_s, PATIENCE * outlooks.of(tenant).left_s)
            stay_j = self._stay_j(tenant, outlooks)
            least_j = max(PAYBACK * rules.restart_s * self._static_w(tenant), LEAST_GAIN * stay_j)
            if stay_j > least_j:
                board, searches = board or Board(snapshot, self._rooms, outlooks), searches + 1
                if reason := self._find_better(tenant, stay_j - least_j, board, snapshot, outlooks):
                    tenant.dismissed_s = now_s
                    yield Restart(tenant.job.id, reason, must_ask(tenant, now_s))

    def _is_free_to_go(self, tenant: Tenant, outlooks: Outlooks) -> bool:
        rules, now_s, running = outlooks.rules, outlooks.now_s, tenant.running
        if running is None or not tenant.job.shares or not at_checkpoint(tenant, now_s):
            return False
        if running.paused or running.leaving or now_s < running.start_s + rules.trial_s or tenant.guests:
            return False
        if any(gpu.node in self._booked_until_s or gpu.node not in self._floor.nodes for gpu in tenant.gpus):
            return False
        outlook, cost_s = outlooks.of(tenant), rules.restart_s + rules.reserve_s
        deadline_s = tenant.job.deadline_s
        if deadline_s is not None and now_s + cost_s + stretched_limit_s(tenant.job, rules) > deadline_s:
            return False
        return outlook.restarts_left >= 1 and outlook.slack_s >= cost_s

    def _static_w(self, tenant: Tenant) -> float:
        return static_w(self._floor.nodes[tenant.gpus[0].node])

    def _stay_j(self, tenant: Tenant, outlooks: Outlooks) -> float:
        """What the job's present place costs, priced as if it arrived there now."""
        total_j = 0.0
        for name in dict.fromkeys(gpu.node for gpu in tenant.gpus):
            node, picks, others = self._floor.nodes[name], list[Pick](), list[Tenant]()
            for company in self._floor.companies(name):
                hosts = tuple(other for other in company.tenants if other is not tenant)
                others += hosts
                if len(hosts) < len(company.tenants):
                    picks.append(Pick(company.slots, _present_fit(tenant, hosts, node)))
            free = len(self._floor.free_slots(node)) + sum(len(pick.slots) for pick in picks if pick.fit is None)
            total_j += price_j(outlooks.of(tenant), node, last_end(others, outlooks), free, picks, outlooks)
        return total_j

    def _find_better(
        self, tenant: Tenant, most_j: float, board: Board, snapshot: Snapshot, outlooks: Outlooks
    ) -> str | None:
        running, rules = tenant.running, outlooks.rules
        assert running is not None
        waiting = Waiting(tenant.job, snapshot.now_s, -float("inf"), running.nodes, running.cpus, running.ram_mib)
        outlook = _after_restart(tenant, outlooks)
        search = Search(tenant, waiting, outlook, board, self._model)
        if outlook.slack_s < rules.undo_s:
            search.why_alone = "it has too little slack for another trial"
        own = {gpu.node for gpu in tenant.gpus}
        choice = search.best(NODES_PER_SEARCH, snapshot.same_slots, own | self._booked_until_s.keys(), most_j)
        if choice is None:
            return None
        targets = list(dict.fromkeys(gpu.node for gpu in choice.gpus))
        # Its own nodes too: they look in use until it has gone.
        self._booked_until_s |= dict.fromkeys([*targets, *own], snapshot.now_s + rules.restart_s + rules.reserve_s)
        hosts = ", ".join(host.job.id for host in choice.hosts)
        return f"it takes less energy beside {hosts}" if hosts else f"it takes less energy on {', '.join(targets)}"


def _present_fit(tenant: Tenant, hosts: tuple[Tenant, ...], node: Node) -> Fit | None:
    if not hosts:
        return None
    # A host's price is its slowdown beyond the present one, so the job's own part in that is added on top.
    slowdowns = tuple(host.slowdown.value + (host.slowdown.value - 1) / len(hosts) for host in hosts)
    return Fit(hosts, max(tenant.slowdown.value, 1.0), slowdowns, 0.0, load_of(hosts, node))


def _after_restart(tenant: Tenant, outlooks: Outlooks) -> Outlook:
    outlook, rules = outlooks.of(tenant), outlooks.rules
    return replace(
        outlook,
        slack_s=outlook.slack_s - rules.restart_s - rules.reading_s,
        restarts_left=outlook.restarts_left - 1,
        latest_end_s=outlooks.now_s + rules.restart_s + stretched_limit_s(tenant.job, rules),
    )
