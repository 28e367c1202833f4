"""Follows every job through its tries. The snapshot is the truth: no action counts until one shows it."""

import math
from itertools import count

from eaco_slurm.core.floor import Floor
from eaco_slurm.core.interference import Interference
from eaco_slurm.core.ledger import Ledger
from eaco_slurm.core.model import Job, Node, Running, Snapshot
from eaco_slurm.core.profiles import Profiles
from eaco_slurm.core.rules import Rules
from eaco_slurm.core.tenant import ALONE, Tenant

UNKNOWN_UTIL_PCT = 50.0


class Roster:
    def __init__(self, rules: Rules, profiles: Profiles, interference: Interference) -> None:
        self.floor = Floor()
        self.now_s = 0.0
        self.tenants: dict[str, Tenant] = {}
        self.restored: dict[str, Ledger] = {}
        self.guests: dict[str, Tenant] = {}  # with every job that is paused, even if its host has gone
        self.on_request: dict[str, Tenant] = {}  # running jobs that write a checkpoint when asked
        self._rules, self._profiles, self._interference = rules, profiles, interference
        self._present: dict[str, Tenant] = {}
        self._stirred: dict[Tenant, None] = {}
        self._nodes: tuple[Node, ...] | None = None
        self._running: tuple[Running, ...] | None = None
        self._placed: dict[str, int] = {}
        self._order = count(1)

    def update(self, snapshot: Snapshot) -> None:
        self.now_s = snapshot.now_s
        if snapshot.nodes is not self._nodes:
            self._nodes = snapshot.nodes
            self.floor.nodes = {node.name: node for node in snapshot.nodes}
        if snapshot.running is not self._running:
            self._running = snapshot.running
            self._update_running(snapshot)
        for waiting in snapshot.waiting:
            if waiting.job.id in self.tenants or waiting.job.id in self.restored:
                tenant = self.tenant(waiting.job)
                if tenant.ledger.start_s is not None and not tenant.gpus:
                    tenant.ledger.close_try()
                tenant.settle(snapshot.now_s)
        self._regroup(snapshot.now_s)

    def tenant(self, job: Job) -> Tenant:
        tenant = self.tenants.get(job.id)
        if tenant is None:
            ledger = self.restored.pop(job.id) if job.id in self.restored else Ledger()
            tenant = self.tenants[job.id] = Tenant(job, ledger, self._rules)
        elif tenant.job is not job and tenant.job != job:
            tenant.describe(job)
        return tenant

    def note_placed(self, tenant: Tenant, now_s: float) -> None:
        """Of jobs that start together, the one that was placed first is the host."""
        self._placed[tenant.job.id] = order = next(self._order)
        tenant.ledger.seniority = now_s, order

    def forget(self, job_id: str, end_s: float) -> None:
        self.restored.pop(job_id, None)
        self._placed.pop(job_id, None)
        if tenant := self.tenants.pop(job_id, None):
            self._leave(tenant, end_s)
            self._regroup(end_s)
            self._running = None

    def refresh_profile(self, tenant: Tenant) -> None:
        tenant.profile = self._profiles.find(tenant.job.signature, tenant.job.gpus, tenant.ledger.model)

    def _update_running(self, snapshot: Snapshot) -> None:
        listed = {running.job.id for running in snapshot.running}
        for job_id in [job_id for job_id in self._present if job_id not in listed]:
            self._leave(self._present[job_id], snapshot.now_s)
        for running in snapshot.running:
            tenant = self._present.get(running.job.id)
            if tenant is None or (tenant.running is not running and tenant.running != running):
                self._follow(self.tenant(running.job), running, snapshot.now_s)

    def _follow(self, tenant: Tenant, running: Running, now_s: float) -> None:
        ledger, job = tenant.ledger, running.job
        moved = bool(tenant.gpus) and set(tenant.gpus) != set(running.gpus)
        later = ledger.start_s is not None and running.start_s > ledger.start_s
        if moved or (later and ledger.read_s is not None and running.start_s > ledger.read_s):
            self._leave(tenant, min(now_s, running.start_s))
            ledger.close_try()
        elif later:
            ledger.delay_try(running.start_s)
        if ledger.start_s is None:
            self._open_try(tenant, running)
        if not tenant.gpus:
            self.floor.add(tenant, tuple(dict.fromkeys(running.gpus)))
        tenant.settle(min(now_s, running.start_s) if tenant.running is None else now_s)
        tenant.running = running
        if running.paused != tenant.paused:
            ledger.paused_s, tenant.resuming = now_s if running.paused else None, False
        ledger.evicted = running.leaving
        self._present[job.id] = tenant
        if job.checkpoints_on_request:
            self.on_request[job.id] = tenant
        self.refresh_profile(tenant)
        self.floor.stir(tenant)
        self._stirred |= dict.fromkeys((tenant, *self.floor.neighbours(tenant)))

    def _open_try(self, tenant: Tenant, running: Running) -> None:
        node = self.floor.nodes.get(running.gpus[0].node) if running.gpus else None
        order = self._placed.pop(running.job.id, None) or next(self._order)
        tenant.moved_off = ()
        tenant.ledger.open_try(running.start_s, order, node.model if node else "")
        if not running.job.restartable:
            # It was never admitted as a guest, even if Slurm happened to start its guest a moment sooner.
            tenant.ledger.seniority = running.start_s - self._rules.trial_s, order

    def _leave(self, tenant: Tenant, now_s: float) -> None:
        tenant.settle(now_s)
        tenant.ledger.evicted |= now_s - tenant.dismissed_s < self._rules.trial_s
        tenant.dismissed_s = -math.inf
        self._stirred |= dict.fromkeys((tenant, *tenant.neighbours))
        self.floor.remove(tenant)
        tenant.running = None
        self._present.pop(tenant.job.id, None)
        self.on_request.pop(tenant.job.id, None)

    def _regroup(self, now_s: float) -> None:
        stirred, self._stirred = self._stirred, {}
        for tenant in stirred:
            tenant.neighbours = self.floor.neighbours(tenant)
            starts = [other.ledger.start_s or 0.0 for other in tenant.neighbours]
            # A job that is first seen in company has been in it since the last of them started.
            tenant.settle(min(now_s, max(starts)) if starts and tenant.ledger.read_s is None else now_s)
            predicted = ALONE
            for tenants in self.floor.shared_sets(tenant):
                active = [other for other in tenants if other is tenant or not other.paused]
                if len(active) > 1:
                    util_pct = sum(other.util_pct or UNKNOWN_UTIL_PCT for other in active)
                    workloads = [other.workload for other in active]
                    slowdowns, _ = self._interference.predict(workloads, util_pct, tenant.ledger.model)
                    predicted = max(predicted, slowdowns[active.index(tenant)])
            tenant.keep_company(now_s, predicted)
            if tenant.gpus and (tenant.paused or tenant.hosts):
                self.guests[tenant.job.id] = tenant
            else:
                self.guests.pop(tenant.job.id, None)
