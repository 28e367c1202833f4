"""The event loop. It stands in for Slurm and the daemon: snapshots and readings go in, actions come back."""

import heapq
import math
from collections.abc import Callable, Iterable
from dataclasses import replace
from enum import IntEnum
from itertools import count
from typing import Protocol

from eaco_slurm.core.actions import Action, Pause, Place, Restart, Resume
from eaco_slurm.core.model import Job, Node, Reading, Running, Signature, Snapshot, Waiting
from eaco_slurm.errors import EacoError
from eaco_slurm.sim.results import Sample
from eaco_slurm.sim.scenario import Arrival, Cluster, Scenario
from eaco_slurm.sim.sensor import Sensor
from eaco_slurm.sim.world import Ending, Life, World

TICK_S = 30.0  # between readings
WARMUP_S = 60.0  # before a job's first reading
RESTART_S = 120.0
POLL_S = 5.0  # the least that a resumed job runs before the next decision
QUEUE_DEPTH = 4  # waiting jobs in one snapshot
SAMPLES = 400
STALL_S = 30 * 86400.0


class Scheduler(Protocol):
    def observe(self, reading: Reading) -> None: ...
    def checkpointed(self, job_id: str, time_s: float) -> None: ...
    def decide(self, snapshot: Snapshot) -> list[Action]: ...
    def finish(self, job_id: str, end_s: float, completed: bool) -> object: ...


class Event(IntEnum):
    """In the order that events of one instant are handled."""

    MILESTONE = 0
    SLEEP = 1
    READY = 2
    TICK = 3
    POLL = 4


def request_of(arrival: Arrival, cluster: Cluster) -> Job:
    """All that a policy may know of a job before it runs."""
    nodes = -(-arrival.gpus // cluster.gpus_per_node)
    return Job(
        arrival.id,
        Signature(arrival.user, arrival.name, arrival.name, arrival.name),
        -(-arrival.gpus // nodes),
        nodes,
        cluster.max_slowdown,
        arrival.time_limit_s,
        sharing_group=arrival.account,
        checkpoints=arrival.checkpoint_s > 0,
        checkpoint_s=arrival.checkpoint_s or None,
    )


class Simulation:
    def __init__(self, scenario: Scenario, scheduler: Scheduler, seed: int = 0, readings: bool = True) -> None:
        self.world, self.lives = World(scenario), [Life(arrival) for arrival in scenario.jobs]
        self.samples: list[Sample] = []
        self._scenario, self._scheduler, self._seed, self._readings = scenario, scheduler, seed, readings
        self._index = {life.arrival.id: index for index, life in enumerate(self.lives)}
        self._events: list[tuple[float, Event, int, int]] = []  # time, kind, job or node, version
        self._versions = count()
        self._milestones: dict[int, int] = {}
        self._queue: dict[int, Waiting] = {}
        self._running: dict[int, Running] = {}
        self._running_view: tuple[Running, ...] | None = None
        cluster = scenario.cluster
        node = Node("", cluster.gpus_per_node, cluster.gpu_memory_mib, cluster.node_base_w, cluster.gpu_idle_w)
        self._nodes = tuple(replace(node, name=str(index), awake=False) for index in range(cluster.nodes))
        self._sensors: dict[int, Sensor] = {}
        self._due: dict[int, list[int]] = {}  # the jobs to read at each tick
        self._next_tick: dict[int, int] = {}
        self._done, self._runtime_s, self._duration_s, self._progressed_s = 0, 0.0, 0.0, 0.0

    def run(self, on_finish: Callable[[], None] = lambda: None) -> None:
        self._events = [(life.arrival.submit_s, Event.READY, index, 0) for index, life in enumerate(self.lives)]
        heapq.heapify(self._events)
        jobs, events, world = self._scenario.jobs, self._events, self.world
        step_s = (max(job.submit_s + job.duration_s for job in jobs) - events[0][0]) / SAMPLES
        sample_s = world.now_s = self._progressed_s = events[0][0]
        while events:
            now_s, changed, done = events[0][0], False, self._done
            world.advance(now_s)
            while events and events[0][0] == now_s:
                changed |= self._handle(*heapq.heappop(events)[1:])
            while changed and self._decide():
                pass
            for _ in range(done, self._done):
                on_finish()
            if now_s >= sample_s:
                sample_s = now_s + step_s
                self._sample()
            if self._done == len(jobs) and not world.awake:
                break
        self._sample()
        if self._done < len(jobs):
            raise self._stalled()

    def _handle(self, kind: Event, subject: int, version: int) -> bool:
        """Returns whether the policy has anything new to decide on."""
        if kind is Event.MILESTONE:
            return self._milestones.get(subject) == version and self._reach_milestone(subject)
        if kind is Event.TICK:
            self._read(subject)
        elif kind is Event.READY:
            job = request_of(self.lives[subject].arrival, self._scenario.cluster)
            self._queue[subject] = Waiting(job, self.world.now_s, -subject)
        elif kind is Event.SLEEP:
            emptied_s = self.world.emptied_s.get(str(subject), math.inf)
            if emptied_s + self._scenario.cluster.sleep_after_s <= self.world.now_s:
                self.world.awake.discard(str(subject))
                self._set_awake(subject, False)
            return False
        return True

    def _reach_milestone(self, index: int) -> bool:
        life, now_s = self.lives[index], self.world.now_s
        self._progressed_s = now_s
        if life.next_milestone()[1]:
            self._stop(index, "done")
            self._scheduler.finish(life.arrival.id, now_s, True)
            self._done += 1
            self._runtime_s += now_s - (life.first_start_s or 0.0)
            self._duration_s += life.arrival.duration_s
        else:
            life.checkpoints += 1
            self._plan_milestone(index)
            self._scheduler.checkpointed(life.arrival.id, now_s)
        return True

    def _read(self, tick: int) -> None:
        now_s, moving = self.world.now_s, False
        for index in self._due.pop(tick):
            if self._next_tick.get(index) == tick:
                sensor = self._sensors[index]
                self._scheduler.observe(sensor.read(now_s))
                self._plan_reading(index, sensor.next_tick(tick))
                moving = moving or self.lives[index].speed > 0
        if moving:
            self._progressed_s = now_s
        elif self._running and now_s > self._progressed_s + STALL_S:
            raise self._stalled()

    def _decide(self) -> bool:
        """One cycle. Jobs start strictly in order, as in the `fifo` baseline. Returns whether to go on at once."""
        if self._running_view is None:
            self._running_view = tuple(self._running.values())
        heads = heapq.nsmallest(QUEUE_DEPTH, self._queue) if self._queue else []
        waiting = tuple(self._queue[index] for index in heads)
        actions = self._scheduler.decide(Snapshot(self.world.now_s, self._nodes, self._running_view, waiting))
        if not actions:
            return False
        places, paced = {}, False
        for action in actions:
            if isinstance(action, Place):
                places[self._index[action.job]] = action
            elif isinstance(action, Pause | Resume | Restart):
                self._disturb(action)
                paced |= isinstance(action, Resume)
        for index in heads:
            if index not in places:
                break
            self._start(index, places[index])
        if paced:
            heapq.heappush(self._events, (self.world.now_s + POLL_S, Event.POLL, 0, 0))
        # The policy learns what became of its actions from the next snapshot, and the queue may hold more jobs.
        return self._running_view is None and not paced

    def _start(self, index: int, place: Place) -> None:
        life, now_s = self.lives[index], self.world.now_s
        gpus = place.gpus[: life.arrival.gpus]  # a request is the same on each node, so it may have been rounded up
        self._running[index] = Running(self._queue.pop(index).job, gpus, now_s)
        self._running_view = None
        touched = self.world.start(life, gpus)
        for node in dict.fromkeys(gpu.node for gpu in gpus):
            self._set_awake(int(node), True)
        if self._readings:
            self._sensors[index] = Sensor(life, self._scenario.workloads[life.arrival.workload], self._seed, now_s)
            self._plan_reading(index, math.ceil((now_s + WARMUP_S) / TICK_S))
        self._stir(touched)

    def _disturb(self, action: Pause | Resume | Restart) -> None:
        index, now_s = self._index[action.job], self.world.now_s
        if isinstance(action, Restart):
            self._stop(index, "evicted")
            heapq.heappush(self._events, (now_s + RESTART_S, Event.READY, index, 0))
            return
        paused = isinstance(action, Pause)
        self._running[index] = replace(self._running[index], paused=paused)
        self._running_view = None
        self._stir(self.world.set_paused(self.lives[index], paused))

    def _stop(self, index: int, ending: Ending) -> None:
        life, world = self.lives[index], self.world
        nodes = dict.fromkeys(gpu.node for gpu in life.gpus)
        del self._running[index]
        self._running_view = None
        for table in (self._milestones, self._sensors, self._next_tick):
            table.pop(index, None)
        self._stir(world.stop(life, ending))
        for node in nodes:
            if node in world.emptied_s:
                heapq.heappush(self._events, (world.now_s + world.cluster.sleep_after_s, Event.SLEEP, int(node), 0))

    def _stir(self, lives: Iterable[Life]) -> None:
        """These jobs have new company, and so a new speed and fresh readings."""
        tick = math.floor(self.world.now_s / TICK_S) + 1
        for life in lives:
            index = self._index[life.arrival.id]
            self._plan_milestone(index)
            if index in self._sensors:
                self._sensors[index].stir()
                warm = self.world.now_s >= self._running[index].start_s + WARMUP_S
                if warm and self._next_tick[index] > tick:
                    self._plan_reading(index, tick)

    def _plan_milestone(self, index: int) -> None:
        time_s = self.lives[index].next_milestone()[0]
        self._milestones[index] = version = next(self._versions)
        if time_s < math.inf:
            heapq.heappush(self._events, (max(time_s, self.world.now_s), Event.MILESTONE, index, version))

    def _plan_reading(self, index: int, tick: int) -> None:
        self._next_tick[index] = tick
        if tick not in self._due:
            self._due[tick] = []
            heapq.heappush(self._events, (tick * TICK_S, Event.TICK, tick, 0))
        self._due[tick].append(index)

    def _set_awake(self, index: int, awake: bool) -> None:
        nodes = self._nodes
        if nodes[index].awake != awake:
            self._nodes = (*nodes[:index], replace(nodes[index], awake=awake), *nodes[index + 1 :])

    def _sample(self) -> None:
        world = self.world
        slowdown = self._runtime_s / self._duration_s if self._duration_s else 1.0
        self.samples.append(Sample(world.now_s, world.energy_j, len(world.awake), slowdown))

    def _stalled(self) -> EacoError:
        job = next(life.arrival.id for life in self.lives if life.end_s is None)
        return EacoError(f"the simulation stalled at {self.world.now_s:.0f} s: job {job} can never finish")
