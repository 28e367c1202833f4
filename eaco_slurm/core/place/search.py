"""Finds the best GPUs for one job."""

import math
from bisect import insort
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

from eaco_slurm.core.actions import Refusal
from eaco_slurm.core.model import Gpu, Waiting
from eaco_slurm.core.place.admission import Fit, admit, why_no_guest, why_no_host
from eaco_slurm.core.place.candidates import Candidates
from eaco_slurm.core.place.capacity import Capacity
from eaco_slurm.core.place.cost import End, Pick, least_price_j, price_j
from eaco_slurm.core.predict.interference import Interference
from eaco_slurm.core.state.budget import Budget
from eaco_slurm.core.state.job import TrackedJob
from eaco_slurm.core.state.occupancy import CoRunners, distinct

REFUSALS_KEPT = 3
SLOT_SETS_TRIED = 4
OFFERS_TO_SPARE = 3  # beyond those that the job needs; the bound puts the best ones early


@dataclass(frozen=True, slots=True)
class Offer:
    """The job's part of one node."""

    capacity: Capacity
    picks: tuple[Pick, ...]
    cost: float

    @property
    def slots(self) -> tuple[int, ...]:
        return tuple(sorted(slot for pick in self.picks for slot in pick.slots))


@dataclass(frozen=True, slots=True)
class Choice:
    offers: Sequence[Offer]

    @property
    def cost(self) -> float:
        return sum(offer.cost for offer in self.offers)

    @property
    def gpus(self) -> tuple[Gpu, ...]:
        return tuple(Gpu(offer.capacity.node.name, slot) for offer in self.offers for slot in offer.slots)

    @property
    def fits(self) -> list[Fit]:
        return [pick.fit for offer in self.offers for pick in offer.picks if pick.fit]

    @property
    def hosts(self) -> list[TrackedJob]:
        return distinct(host for fit in self.fits for host in fit.hosts)

    @property
    def slowdown(self) -> float:
        return max((fit.slowdown for fit in self.fits), default=1.0)


class Search:
    def __init__(
        self, tracked: TrackedJob, waiting: Waiting, budget: Budget, candidates: Candidates, model: Interference
    ) -> None:
        self._tracked, self._waiting, self._budget = tracked, waiting, budget
        self._candidates, self._budgets, self._model = candidates, candidates.budgets, model
        self.why_alone = why_no_guest(tracked, budget) if candidates.sharing else "sharing is paused"
        self.refused: list[Refusal] = []
        self.examined = 0

    def best(
        self, breadth: int, same_slots: bool, avoid: Collection[str] = (), below_j: float = math.inf
    ) -> Choice | None:
        """The cheapest place among some `breadth` nodes. Only a search with no bound on its price wakes a node."""
        count = self._tracked.job.node_count
        aligned = same_slots and count > 1
        wanted = 2 * count if aligned else count
        capacities = self._candidates.in_use(self._waiting, self.why_alone is None, max(breadth, 2 * count))
        offers = self._cheapest(
            [capacity for capacity in capacities if capacity.node.name not in avoid], wanted, below_j
        )
        if below_j == math.inf:
            offers += islice(filter(None, map(self._offer, self._candidates.empty(self._waiting))), wanted)
            offers.sort(key=_cost)
        choices = self._aligned(offers) if aligned else [Choice(offers[:count])] * (len(offers) >= count)
        return min((choice for choice in choices if choice.cost < below_j), key=_cost, default=None)

    def _cheapest(self, capacities: list[Capacity], wanted: int, below_j: float) -> list[Offer]:
        """Offers, the cheapest first. Nodes are examined by a quick lower bound on their price, while one can win."""
        offers: list[Offer] = []
        for least_j, index in sorted((self._least_j(capacity), index) for index, capacity in enumerate(capacities)):
            if least_j >= below_j or len(offers) >= wanted + OFFERS_TO_SPARE:
                break
            if len(offers) >= wanted and least_j >= offers[wanted - 1].cost:
                break
            if offer := self._offer(capacities[index]):
                insort(offers, offer, key=_cost)
        return offers

    def _least_j(self, capacity: Capacity) -> float:
        rules, load = self._budgets.rules, capacity.load if capacity.open and self.why_alone is None else None
        if rules.placement != "energy":
            return -100.0 * capacity.node.gpu_count * (load or 0.0)
        end = capacity.end(self._budgets.now_s)
        return least_price_j(self._budget, capacity.node, end, self._tracked.job.gpus_per_node, load, rules)

    def explain_closed(self) -> None:
        """Add to the refusals some GPUs that take no guest at all, which the search never reached."""
        occupancy, allowed = self._candidates.occupancy, self._waiting.nodes
        nodes = (node for node in occupancy.nodes.values() if allowed is None or node.name in allowed)
        for node in islice(nodes, 2 * REFUSALS_KEPT if self.why_alone is None else 0):
            for company in occupancy.companies(node.name):
                if len(self.refused) < REFUSALS_KEPT and (
                    reason := why_no_host(company.jobs, node, self._budgets.now_s)
                ):
                    self._refuse(node.name, company.slots, reason)

    def _aligned(self, offers: list[Offer]) -> Iterator[Choice]:
        count = self._tracked.job.node_count
        for slots in islice(dict.fromkeys(offer.slots for offer in offers), SLOT_SETS_TRIED):
            same = sorted(filter(None, (self._offer(offer.capacity, slots) for offer in offers)), key=_cost)
            if len(same) >= count:
                yield Choice(same[:count])

    def _offer(self, capacity: Capacity, only: tuple[int, ...] | None = None) -> Offer | None:
        self.examined += 1
        gpus = self._tracked.job.gpus_per_node
        if (
            self._tracked.peak_mib > capacity.node.gpu_memory_mib * self._tracked.rules.memory_margin
            and self._has_choice()
        ):
            return None
        free = Pick(self._usable(capacity, capacity.free, (), only))
        shared = list(self._shared_picks(capacity, only)) if self.why_alone is None else []
        if len(free.slots) + sum(len(pick.slots) for pick in shared) < gpus:
            return None
        end = capacity.end(self._budgets.now_s)
        if len(shared) > 1:
            shared.sort(key=lambda pick: self._cost(capacity, end, [_cut(pick, gpus)]) / min(len(pick.slots), gpus))
        orders = [[*shared, free], [free, *shared]] if shared and free.slots else [shared or [free]]
        options = (_first(gpus, order) for order in orders)
        return min((Offer(capacity, picks, self._cost(capacity, end, picks)) for picks in options), key=_cost)

    def _has_choice(self) -> bool:
        """Whether any GPU holds the job's known peak. If none does, the history is wrong, and Slurm's word stands."""
        allowed = self._waiting.nodes
        nodes = (node for node in self._candidates.occupancy.nodes.values() if allowed is None or node.name in allowed)
        return any(node.gpu_memory_mib >= self._tracked.peak_mib for node in nodes)

    def _shared_picks(self, capacity: Capacity, only: tuple[int, ...] | None) -> Iterator[Pick]:
        # Where the model has learnt that any company is too slow, there is no need to ask each GPU.
        least = self._model.hinge(capacity.node.model).predict(2, self._tracked.util_pct or 0.0)
        if least > self._budget.ceiling and capacity.open:
            self._refuse(capacity.node.name, capacity.open[0].slots, f"it would run at least {least:.2f} times as long")
            return
        for company in capacity.open:
            fit = admit(self._tracked, self._budget, company.jobs, capacity.node, self._budgets, self._model)
            if isinstance(fit, str):
                self._refuse(capacity.node.name, company.slots, fit)
            elif self._hosts_keep_promises(capacity, company) and (
                slots := self._usable(capacity, company.slots, company.jobs, only)
            ):
                yield Pick(slots, fit)

    def _hosts_keep_promises(self, capacity: Capacity, company: CoRunners) -> bool:
        """A host that is slowed holds all its GPUs for longer, not only those that it shares."""
        for host in company.jobs if self._candidates.has_promises() else ():
            if host.job.time_limit_s is None:  # it has no limit to stretch
                continue
            end_s = self._budgets.of(host).latest_end_s
            for gpu in host.gpus:
                if to := self._candidates.promised_to(gpu, self._waiting.rank, end_s):
                    self._refuse(capacity.node.name, company.slots, f"a job on it could end too late for {to}")
                    return False
        return True

    def _usable(
        self, capacity: Capacity, slots: Sequence[int], hosts: Sequence[TrackedJob], only: tuple[int, ...] | None
    ) -> tuple[int, ...]:
        """Those of `slots` that the job could leave in time for everyone to whom they are promised."""
        usable = tuple(slots) if only is None else tuple(slot for slot in slots if slot in only)
        if not self._candidates.has_promises():
            return usable
        name, waiting = capacity.node.name, self._waiting
        # On a mix of free and shared GPUs its limit is stretched on all of them.
        stretched = hosts or (self.why_alone is None and capacity.open) or waiting.job.node_count > 1
        end_s = self._budget.latest_end_s if stretched else lone_end_s(waiting, self._budgets.now_s)
        broken = {
            slot: to for slot in usable if (to := self._candidates.promised_to(Gpu(name, slot), waiting.rank, end_s))
        }
        if broken:
            self._refuse(name, tuple(broken), f"it is promised to {next(iter(broken.values()))}")
        return tuple(slot for slot in usable if slot not in broken)

    def _cost(self, capacity: Capacity, end: End, picks: Sequence[Pick]) -> float:
        if self._budgets.rules.placement == "energy":
            return price_j(self._budget, capacity.node, end, len(capacity.free), picks, self._budgets)
        # The paper's order: the busiest GPUs, else the fullest node.
        busy_pct = (len(slots) * (host.util_pct or 0.0) for slots, fit in picks if fit for host in fit.hosts)
        return len(capacity.free) / capacity.node.gpu_count - sum(busy_pct)

    def _refuse(self, node: str, slots: Sequence[int], reason: str) -> None:
        if len(self.refused) < REFUSALS_KEPT:
            refusal = Refusal(tuple(Gpu(node, slot) for slot in slots), reason)
            if refusal not in self.refused:
                self.refused.append(refusal)


def lone_end_s(waiting: Waiting, now_s: float) -> float:
    """The latest end of a job that starts now and never shares."""
    limit_s = waiting.job.time_limit_s or waiting.job.max_runtime_s
    return math.inf if limit_s is None else now_s + limit_s


def _cost(offer: Offer | Choice) -> float:
    return offer.cost


def _cut(pick: Pick, gpus: int) -> Pick:
    return Pick(pick.slots[:gpus], pick.fit)


def _first(gpus: int, picks: Sequence[Pick]) -> tuple[Pick, ...]:
    taken = []
    for pick in picks:
        if gpus > 0:
            taken.append(_cut(pick, gpus))
            gpus -= len(pick.slots)
    return tuple(taken)
