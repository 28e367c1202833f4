"""Who is on which GPU, kept up to date from snapshot to snapshot."""

from collections.abc import Iterable
from dataclasses import dataclass

from eaco_slurm.core.model import Gpu, Node
from eaco_slurm.core.tenant import Tenant


@dataclass(frozen=True, slots=True)
class Company:
    """The GPUs of one node that hold the same jobs, hosts first."""

    tenants: tuple[Tenant, ...]
    slots: tuple[int, ...]

    @property
    def circle(self) -> str:
        return self.tenants[0].job.circle


class Floor:
    def __init__(self) -> None:
        self.nodes: dict[str, Node] = {}
        self._slots: dict[str, dict[int, tuple[Tenant, ...]]] = {}
        self._companies: dict[str, list[Company]] = {}

    def add(self, tenant: Tenant, gpus: tuple[Gpu, ...]) -> None:
        tenant.gpus = gpus
        for node, slot in gpus:
            slots = self._slots.setdefault(node, {})
            others = slots.get(slot)
            slots[slot] = tuple(sorted((*others, tenant), key=_seniority)) if others else (tenant,)
            self._companies.pop(node, None)

    def remove(self, tenant: Tenant) -> None:
        for node, slot in tenant.gpus:
            slots = self._slots[node]
            slots[slot] = tuple(other for other in slots[slot] if other is not tenant)
            if not slots[slot]:
                del slots[slot]
            if not slots:
                del self._slots[node]
            self._companies.pop(node, None)
        tenant.gpus = ()

    def stir(self, tenant: Tenant) -> None:
        """Something about the job has changed, so that surveys of its nodes no longer hold."""
        for gpu in tenant.gpus:
            self._companies.pop(gpu.node, None)

    def companies(self, node: str) -> list[Company]:
        if node not in self._companies:
            slots: dict[tuple[Tenant, ...], list[int]] = {}
            for slot, tenants in self._slots.get(node, {}).items():
                slots.setdefault(tenants, []).append(slot)
            self._companies[node] = [Company(tenants, tuple(sorted(own))) for tenants, own in slots.items()]
        return self._companies[node]

    def tenants_on(self, node: str) -> list[Tenant]:
        return distinct(tenant for company in self.companies(node) for tenant in company.tenants)

    def free_slots(self, node: Node) -> list[int]:
        taken = self._slots.get(node.name, ())
        return [slot for slot in range(node.gpu_count) if slot not in taken and slot not in node.closed]

    def is_empty(self, node: str) -> bool:
        return node not in self._slots

    def nodes_in_use(self) -> list[Node]:
        return [self.nodes[name] for name in self._slots if name in self.nodes]

    def shared_sets(self, tenant: Tenant) -> dict[tuple[Tenant, ...], Gpu]:
        """Each set of jobs with which it shares a GPU, and one such GPU."""
        return {tenants: gpu for gpu in tenant.gpus if len(tenants := self._slots[gpu.node][gpu.slot]) > 1}

    def neighbours(self, tenant: Tenant) -> list[Tenant]:
        return distinct(other for tenants in self.shared_sets(tenant) for other in tenants if other is not tenant)


def distinct(tenants: Iterable[Tenant]) -> list[Tenant]:
    """Without repeats and in order: a set's order would differ from run to run."""
    return list(dict.fromkeys(tenants))


def _seniority(tenant: Tenant) -> tuple[float, int]:
    return tenant.ledger.seniority
