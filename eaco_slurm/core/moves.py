"""Moves a job at its checkpoint into company, or off a nearly empty node, when its slack pays for that."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import islice

from eaco_slurm.core.actions import Restart
from eaco_slurm.core.admission import Fit, load_of
from eaco_slurm.core.board import Board
from eaco_slurm.core.interference import Interference
from eaco_slurm.core.model import Gpu, Node, Snapshot, Waiting
from eaco_slurm.core.outlook import Outlook, Outlooks, at_checkpoint, can_move, must_ask, stretched_limit_s
from eaco_slurm.core.pricing import End, Pick, last_end, price_j, static_w
from eaco_slurm.core.rooms import Rooms
from eaco_slurm.core.search import Choice, Search
from eaco_slurm.core.tenant import Tenant

PAYBACK = 12.0  # times what a node draws during a restart: the least that a move must save
SCARCITY = 0.3  # of what its GPUs would cost it alone: the least that a job's last affordable move must save
LEAST_GAIN = 0.25  # of what staying costs, so that noise in the estimates moves nobody
PATIENCE = 0.05  # of the work that a job has left: the time until it is considered again
FOLLOWERS = 2  # other jobs that may have to leave a node for it to sleep
NEARLY_EMPTY = 0.5  # their load on it
REVIEWS_PER_CYCLE = 16
NODES_PER_SEARCH = 48


class Mover:
    def __init__(self, rooms: Rooms, model: Interference) -> None:
        self._rooms, self._floor, self._model = rooms, rooms.floor, model
        self._booked_until_s: dict[str, float] = {}  # nodes to which a job is on its way
        self._board: Board | None = None  # of this cycle, once a search has needed it

    def actions(self, tenants: Iterable[Tenant], snapshot: Snapshot, outlooks: Outlooks) -> Iterator[Restart]:
        now_s, rules = snapshot.now_s, outlooks.rules
        self._booked_until_s = {node: until_s for node, until_s in self._booked_until_s.items() if until_s > now_s}
        self._board = None
        due = (tenant for tenant in tenants if now_s >= tenant.move_review_s and self._can_go_now(tenant, outlooks))
        for tenant in islice(due, REVIEWS_PER_CYCLE):
            patience = PATIENCE if tenant.neighbours or not self._could_join(tenant) else PATIENCE / 4
            tenant.move_review_s = now_s + max(rules.trial_s, patience * outlooks.of(tenant).left_s)
            if choice := self._better_place(tenant, snapshot, outlooks):
                self._book(tenant, choice, now_s)
                hosts = ", ".join(host.job.id for host in choice.hosts)
                where = f"beside {hosts}" if hosts else f"on {', '.join(_nodes(choice.gpus))}"
                yield Restart(tenant.job.id, f"it takes less energy {where}", must_ask(tenant, now_s))

    def _could_join(self, tenant: Tenant) -> bool:
        """Whether it is large and light, so that company for it is worth looking for more often."""
        node = self._floor.nodes[tenant.gpus[0].node]
        return 2 * tenant.job.gpus >= node.gpu_count and (tenant.util_pct or math.inf) < tenant.rules.max_util_pct

    def _can_go_now(self, tenant: Tenant, outlooks: Outlooks) -> bool:
        """A host is never moved: its guests go first."""
        if not at_checkpoint(tenant, outlooks.now_s) or tenant.guests:
            return False
        return self._booked_until_s.keys().isdisjoint(_nodes(tenant.gpus)) and self._can_afford_move(tenant, outlooks)

    def _can_afford_move(self, tenant: Tenant, outlooks: Outlooks) -> bool:
        rules, now_s, running = outlooks.rules, outlooks.now_s, tenant.running
        if running is None or not (tenant.job.shares and can_move(tenant)):
            return False
        if running.paused or running.leaving or now_s < running.start_s + rules.trial_s:
            return False
        nodes = [self._floor.nodes.get(name) for name in _nodes(running.gpus)]
        if not nodes or not all(node and node.gpu_count and node.gpu_memory_mib for node in nodes):
            return False
        outlook, cost_s = outlooks.of(tenant), rules.restart_s + rules.reserve_s
        deadline_s = tenant.job.deadline_s
        if deadline_s is not None and now_s + cost_s + stretched_limit_s(tenant.job, rules) > deadline_s:
            return False
        return outlook.restarts_left >= 1 and outlook.slack_s >= cost_s

    def _better_place(self, tenant: Tenant, snapshot: Snapshot, outlooks: Outlooks) -> Choice | None:
        avoid = {*_nodes(tenant.gpus), *self._booked_until_s}
        stay_j = self._stay_j(tenant, outlooks) + self._emptying_j(tenant, avoid, snapshot, outlooks)
        below_j = stay_j - max(self._payback_j(tenant, outlooks), LEAST_GAIN * stay_j)
        return self._search(tenant, avoid, below_j, snapshot, outlooks) if below_j > 0 else None

    def _emptying_j(self, tenant: Tenant, avoid: set[str], snapshot: Snapshot, outlooks: Outlooks) -> float:
        """What is saved if the few other jobs on its node follow it off. Their new nodes are added to `avoid`."""
        node = self._floor.nodes[tenant.gpus[0].node]
        others = [other for other in self._floor.tenants_on(node.name) if other is not tenant]
        if tenant.job.node_count > 1 or not 0 < len(others) <= FOLLOWERS:
            return 0.0
        if sum(load_of([other], node) * other.job.gpus for other in others) >= NEARLY_EMPTY * node.gpu_count:
            return 0.0
        if not all(other.job.node_count == 1 and self._can_afford_move(other, outlooks) for other in others):
            return 0.0
        last = max(others, key=lambda other: outlooks.of(other).left_s)
        picks = [Pick(tuple(gpu.slot for gpu in last.gpus))]
        saved_j, taken = price_j(outlooks.of(last), node, End(0.0, 0.0), last.job.gpus, picks, outlooks), set(avoid)
        for other in others:
            saved_j -= self._payback_j(other, outlooks)
            choice = self._search(other, taken, saved_j, snapshot, outlooks) if saved_j > 0 else None
            if choice is None:
                return 0.0
            saved_j -= choice.cost
            taken.update(_nodes(choice.gpus) if choice.fits else ())
        avoid |= taken
        return saved_j

    def _payback_j(self, tenant: Tenant, outlooks: Outlooks) -> float:
        """The least that a move must save. The fewer moves a job can still afford, the more each must bring."""
        node, rules, outlook = self._floor.nodes[tenant.gpus[0].node], tenant.rules, outlooks.of(tenant)
        affordable = max(min(outlook.restarts_left, outlook.slack_s / rules.undo_s), 1.0)
        scarce_s = SCARCITY * outlook.left_s * tenant.job.gpus / node.gpu_count / affordable
        return static_w(node) * max(PAYBACK * rules.restart_s, scarce_s)

    def _stay_j(self, tenant: Tenant, outlooks: Outlooks) -> float:
        """What the job's present place costs, priced as if it arrived there now."""
        total_j = 0.0
        for name in _nodes(tenant.gpus):
            node, picks, others = self._floor.nodes[name], list[Pick](), list[Tenant]()
            for company in self._floor.companies(name):
                hosts = tuple(other for other in company.tenants if other is not tenant)
                others += hosts
                if len(hosts) < len(company.tenants):
                    picks.append(Pick(company.slots, self._present_fit(tenant, hosts, node, outlooks)))
            free = len(self._floor.free_slots(node)) + sum(len(pick.slots) for pick in picks if pick.fit is None)
            total_j += price_j(outlooks.of(tenant), node, last_end(others, outlooks), free, picks, outlooks)
        return total_j

    def _present_fit(self, tenant: Tenant, hosts: tuple[Tenant, ...], node: Node, outlooks: Outlooks) -> Fit | None:
        if not hosts:
            return None
        # A host's price is its slowdown beyond the present one, so the job's own part in that is added on top.
        slowdowns = tuple(host.slowdown.value + (host.slowdown.value - 1) / len(hosts) for host in hosts)
        crowding = outlooks.demand.crowding(tenant, hosts, node, self._model.hinge(node.model))
        return Fit(hosts, max(tenant.slowdown.value, 1.0), slowdowns, 0.0, load_of(hosts, node), crowding)

    def _search(
        self, tenant: Tenant, avoid: set[str], below_j: float, snapshot: Snapshot, outlooks: Outlooks
    ) -> Choice | None:
        running = tenant.running
        assert running is not None
        self._board = self._board or Board(snapshot, self._rooms, outlooks)
        waiting = Waiting(tenant.job, snapshot.now_s, -math.inf, running.nodes, running.cpus, running.ram_mib)
        outlook = _after_restart(tenant, outlooks)
        search = Search(tenant, waiting, outlook, self._board, self._model)
        if outlook.slack_s < outlooks.rules.undo_s:
            search.why_alone = "it has too little slack for another trial"
        return search.best(NODES_PER_SEARCH, snapshot.same_slots, avoid, below_j)

    def _book(self, tenant: Tenant, choice: Choice, now_s: float) -> None:
        """Keep other moves away from where it goes, and from where it leaves, until it has arrived."""
        tenant.dismissed_s, tenant.moved_off = now_s, tuple(_nodes(tenant.gpus))
        until_s = now_s + tenant.rules.restart_s + tenant.rules.reserve_s
        self._booked_until_s |= dict.fromkeys(_nodes((*tenant.gpus, *choice.gpus)), until_s)
        for name in _nodes(tenant.gpus):
            for other in self._floor.tenants_on(name):
                other.move_review_s = now_s


def _nodes(gpus: Iterable[Gpu]) -> list[str]:
    return list(dict.fromkeys(gpu.node for gpu in gpus))


def _after_restart(tenant: Tenant, outlooks: Outlooks) -> Outlook:
    outlook, rules = outlooks.of(tenant), outlooks.rules
    return replace(
        outlook,
        slack_s=outlook.slack_s - rules.restart_s - rules.reading_s,
        restarts_left=outlook.restarts_left - 1,
        latest_end_s=outlooks.now_s + rules.restart_s + stretched_limit_s(tenant.job, rules),
    )
