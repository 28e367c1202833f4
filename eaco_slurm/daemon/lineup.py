"""Puts the waiting jobs in Slurm's order and finds those that EaCO may place now."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import islice

from eaco_slurm.api import marker
from eaco_slurm.api.marker import Marker
from eaco_slurm.daemon.survey import Survey, World
from eaco_slurm.errors import EacoError
from eaco_slurm.settings import Sharing
from eaco_slurm.slurm import request
from eaco_slurm.slurm.formats import constraints
from eaco_slurm.slurm.formats.hostlists import hosts
from eaco_slurm.slurm.formats.note import Step
from eaco_slurm.slurm.job import QueuedJob
from eaco_slurm.slurm.read.details import Details
from eaco_slurm.slurm.request import Request, Unconvertible

MAX_CANDIDATES = 400  # the highest ranking, that one cycle considers
MAX_TASKS = 64  # of one array


@dataclass(frozen=True, slots=True)
class Candidate:
    job: QueuedJob  # one task, if of an array
    marker: Marker
    request: Request
    nodes: frozenset[str]


@dataclass
class Lineup:
    ready: list[QueuedJob] = field(default_factory=list)  # only wait for resources; plain ones too; best first
    upcoming: list[QueuedJob] = field(default_factory=list)  # wait for a time or a dependency
    rank: dict[int, float] = field(default_factory=dict)  # by raw id; higher goes first
    candidates: list[Candidate] = field(default_factory=list)
    as_submitted: list[tuple[QueuedJob, str]] = field(default_factory=list)  # marked, but left to Slurm, and why
    throttled: set[int] = field(default_factory=set)  # raw ids of arrays with more tasks than may start now


class Usher:
    """Makes the line-up of one cycle."""

    def __init__(self, world: World, sharing: Sharing) -> None:
        self._world, self._sharing = world, sharing
        self._nodes: dict[object, frozenset[str]] = {}

    def line_up(self, survey: Survey, spurned: Mapping[str, str], why_not: str) -> Lineup:
        """`spurned` gives, by id, the reason that a job must be left to Slurm; `why_not`, that all must."""
        lineup, marked = Lineup(), list[tuple[QueuedJob, Marker]]()
        waiting = (job for job in self._world.jobs if job.is_waiting and not job.is_held and not job.note.was)
        for position, job in enumerate(sorted(waiting, key=self._slurm_order)):
            lineup.rank[job.raw_id] = -position
            if job.dependency or job.begin_s > self._world.now_s:
                lineup.upcoming.append(job)
                continue
            lineup.ready.append(job)
            try:
                if len(marked) < MAX_CANDIDATES and (mark := self._marker(job, spurned.get(job.id) or why_not)):
                    marked.append((job, mark))
            except Unconvertible as reason:
                lineup.as_submitted.append((job, str(reason)))
        details = survey.details(job for job, _ in marked)
        for job, mark in marked:
            if job.raw_id in details and len(lineup.candidates) < MAX_CANDIDATES:
                try:
                    self._add_candidates(lineup, job, mark, details[job.raw_id], spurned)
                except Unconvertible as reason:
                    lineup.as_submitted.append((job, str(reason)))
        return lineup

    def nodes_for(self, job: QueuedJob) -> frozenset[str]:
        """The GPU nodes on which Slurm would let the job run, as it was submitted."""
        asked, was = job.asked, job.note.was
        required, excluded = was.get("ReqNodeList", asked.required_nodes), was.get("ExcNodeList", asked.excluded_nodes)
        key = job.partition, required, excluded, asked.features, asked.reservation, job.node_count
        if key not in self._nodes:
            world = self._world
            partitions = (world.config.partitions.get(name) for name in job.partition.split(","))
            names = {name for partition in partitions if partition and partition.is_up for name in partition.nodes}
            names = (names & world.nodes.keys()).difference(hosts(excluded))
            if len(hosts(required)) >= job.node_count:
                names.intersection_update(hosts(required))
            active = [one for one in world.reservations if one.start_s <= world.now_s]
            own = {name for one in active if one.name in asked.reservation.split(",") for name in one.nodes}
            names = names & own if asked.reservation else names.difference(*(one.nodes for one in active))
            simple = asked.features if constraints.is_simple(asked.features) else ""
            self._nodes[key] = frozenset(
                name for name in names if constraints.holds(simple, world.nodes[name].features)
            )
        return self._nodes[key]

    def _slurm_order(self, job: QueuedJob) -> tuple[object, ...]:
        partitions = (self._world.config.partitions.get(name) for name in job.partition.split(","))
        tier = max((partition.tier for partition in partitions if partition), default=0)
        return not job.asked.reservation, -tier, -job.priority, job.submit_s, job.array_id or job.raw_id, job.tasks[:1]

    def _marker(self, job: QueuedJob, why_not: str) -> Marker | None:
        try:
            mark = marker.find(job.comment)
        except EacoError as error:
            raise Unconvertible(str(error)) from error
        if mark is None:
            return None
        partitions = self._sharing.partitions
        obstacles = {
            why_not: why_not,
            "it was submitted with --eaco-exclusive": mark.exclusive,
            marker.NO_LEASE.get(mark.no_lease, ""): mark.no_lease,
            "an admin has released it": job.note.step is Step.RELEASED,
            "sharing is off in its partition": partitions and not set(job.partition.split(",")) <= set(partitions),
            "it names only some of its nodes": 0 < len(hosts(job.asked.required_nodes)) < job.node_count,
            f"Slurm holds it back ({job.reason})": job.reason.startswith(("Assoc", "QOS", "Part", "Licenses"))
            and "GRES" not in job.reason,  # the daemon counts GPUs itself
        }
        for reason, applies in obstacles.items():
            if applies:
                raise Unconvertible(reason)
        return mark

    def _add_candidates(
        self, lineup: Lineup, job: QueuedJob, mark: Marker, details: Details, spurned: Mapping[str, str]
    ) -> None:
        world = self._world
        converted = request.convert(job, details, world.config, world.limits_of(job))
        nodes = frozenset(name for name in self.nodes_for(job) if world.nodes[name].shards)
        if not nodes:
            raise Unconvertible("none of the nodes that it may use has shards")
        room = MAX_TASKS
        if details.throttle:
            siblings = (other for other in world.jobs if other.array_id == job.array_id)
            active = sum(other.is_running or (other.is_waiting and bool(other.note.was)) for other in siblings)
            room = min(max(details.throttle - active, 0), room)
            if room < max(len(job.tasks), 1):
                lineup.throttled.add(job.raw_id)
        for task in islice(job.each_task(), room):
            if task.id in spurned:
                lineup.as_submitted.append((task, spurned[task.id]))
            else:
                lineup.candidates.append(Candidate(task, mark, converted, nodes))
