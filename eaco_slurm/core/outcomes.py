"""Turns what was seen of a guest and its hosts into a lesson."""

from eaco_slurm.core.floor import Floor
from eaco_slurm.core.lessons import Member, Outcome
from eaco_slurm.core.roster import UNKNOWN_UTIL_PCT
from eaco_slurm.core.tenant import Tenant


def outcome_of(guest: Tenant, floor: Floor, failed: bool) -> list[Outcome]:
    """One outcome for each set that the guest is in, if it failed or anything was measured."""
    outcomes = []
    for tenants in floor.shared_sets(guest):
        members = tuple(_member(tenant, tenants, floor) for tenant in tenants)
        measured_last = tenants[-1] is guest and any(member.slowdown for member in members)
        if measured_last or (failed and tenants[0] is not guest):
            powers_w = [tenant.stint.power_w for tenant in tenants]
            measured = all(power_w.count for power_w in powers_w) and all(member.slowdown for member in members)
            power_w = sum(power_w.mean for power_w in powers_w) if measured else None
            outcomes.append(Outcome(members, guest.ledger.model, guest.ledger.predicted_slowdown, power_w, failed))
    return outcomes


def _member(tenant: Tenant, tenants: tuple[Tenant, ...], floor: Floor) -> Member:
    """A job runs at the speed of its slowest GPU, so its slowdown is put down to its busiest one alone."""
    busiest = max(floor.shared_sets(tenant), key=lambda others: sum(other.util_pct or 0.0 for other in others))
    telling = busiest == tenants and tenant.util_pct is not None and not any(other.paused for other in tenants)
    observed = tenant.stint.observed() if telling else None
    util_pct = tenant.util_pct or UNKNOWN_UTIL_PCT
    return Member(tenant.job.id, tenant.job.signature, util_pct, observed.value if observed else None)
