"""One cycle of the daemon: look, book, follow up, decide, act, store."""

import logging
import threading
import time
from collections.abc import Sequence

from eaco_slurm.core.actions import Place
from eaco_slurm.core.model import Running, Snapshot, Waiting
from eaco_slurm.core.policy import Policy
from eaco_slurm.daemon import quota
from eaco_slurm.daemon.hands import Hands
from eaco_slurm.daemon.ingest.energy import EnergyMeter
from eaco_slurm.daemon.ingest.job_records import JobRecords, horizon_s
from eaco_slurm.daemon.ingest.samples import SampleBuffer
from eaco_slurm.daemon.ingest.signatures import Signatures
from eaco_slurm.daemon.ingest.storing import Ledgers
from eaco_slurm.daemon.placer import Placer
from eaco_slurm.daemon.promises import Plan
from eaco_slurm.daemon.scene import Scene, holders
from eaco_slurm.daemon.survey import Survey, World
from eaco_slurm.daemon.verdict import Verdict
from eaco_slurm.daemon.warden import Warden
from eaco_slurm.history import queries
from eaco_slurm.history.database import Database
from eaco_slurm.history.journal import Journal
from eaco_slurm.settings import Settings
from eaco_slurm.slurm.read.cluster import OLDEST_SLURM, Config

STORE_DUTY = 10  # a large cluster's rows are stored again after this many times as long as that took
MAX_UNSTORED_S = 30
PAUSED = "paused"  # the name of the switch that `eaco pause` sets
log = logging.getLogger(__name__)


class Cycle:
    def __init__(self, settings: Settings, database: Database, observe: bool, now_s: float) -> None:
        self.settings, self.database = settings, database
        self.policy, self.policy_lock = Policy(settings.policy), threading.Lock()
        self.samples, self.journal = SampleBuffer(horizon_s(settings)), Journal(database)
        self.paused = queries.switch(database, PAUSED)
        self.scene: Scene | None = None  # of the last cycle
        self.why_observing = "the daemon runs with --observe" if observe else ""
        for lesson in queries.lessons(database):
            self.policy.learn(lesson)
        recent = queries.recent(database, now_s - horizon_s(settings))
        self.records, self.meter = (
            JobRecords(settings, self.journal, recent),
            EnergyMeter(settings, self.journal, recent),
        )
        self._observe, self._survey = observe, Survey()
        self._hands = Hands(self.journal, settings.daemon.updates_per_s)
        self._warden = Warden(settings, self.records, self._hands)
        self._ledgers = Ledgers(settings, self.policy, self.records, self.meter, self._warden, self.journal)
        self._signatures = Signatures(self.records, self.journal)
        self._waiting_since_s: dict[str, float] = {}
        self._next_store_s = 0.0
        self._observed: set[str] | None = None

    @property
    def why_not_placing(self) -> str:
        paused = "an admin has paused sharing" * self.paused
        return self.why_observing or paused or "the daemon cannot write its history" * bool(self.journal.trouble)

    @property
    def dropped_readings(self) -> int:
        return self.samples.dropped + self.meter.impossible

    def cycle(self, hasty: bool = False) -> bool:
        """Returns whether Slurm was changed in a way that the next cycle should soon see."""
        try:
            world = self._survey.look(hasty)
            self._check_version(world.config)
            self._book(world)
            if not self.why_observing and self._warden.follow_up(world):
                world = self._survey.look(hasty=True)
                self._book(world)
            scene = Scene(world, self.settings, self.records, holders(world, self._survey), dict(self.samples.latest))
            changed = self._imagine(scene) if self.why_observing else self._act(scene)
            self.scene = scene
        finally:
            if time.monotonic() >= self._next_store_s + MAX_UNSTORED_S * hasty:
                self.store()
        return changed

    def store(self) -> None:
        started_s = time.monotonic()
        with self.policy_lock:
            self._ledgers.store(time.time())
        self.journal.flush()
        took_s = time.monotonic() - started_s
        self._next_store_s = started_s + min(STORE_DUTY * took_s, MAX_UNSTORED_S) * (not self.journal.trouble)

    def _check_version(self, config: Config) -> None:
        if self._observe:
            return
        why = ""
        if config.version < OLDEST_SLURM:
            found, oldest = (".".join(map(str, version)) for version in (config.version, OLDEST_SLURM))
            why = f"Slurm {found} is older than {oldest}, and can give a shared GPU to an exclusive job"
            if why != self.why_observing:
                log.warning("only observing: %s", why)
        self.why_observing = why

    def _book(self, world: World) -> None:
        ended, samples = self.records.update(world), self.samples.take(world.now_s)
        self.records.adopt({use.job for _, sample in samples for gpu in sample.gpus for use in gpu.uses}, world)
        self._signatures.update(world)
        with self.policy_lock:
            self._ledgers.digest(samples)
            self._ledgers.close(ended)
        self.meter.forget_hours(world.now_s - horizon_s(self.settings))
        self._hands.keep_only({job.raw_id for job in world.jobs})

    def _act(self, scene: Scene) -> bool:
        world, warden = scene.world, self._warden
        lineup = scene.usher.line_up(self._survey, warden.spurned(world.now_s), self.why_not_placing)
        over = quota.apply(world, lineup)
        candidates = lineup.candidates
        plan = Plan(world, (holder.stay(world.now_s) for holder in scene.holders.values()))
        if candidates:
            plan.book_queue(lineup, scene.usher, over)

        running = tuple(
            scene.running(holder, bool(holder.job.pinned_slots), job_id not in warden.deaf, job_id in warden.asked_s)
            for job_id, holder in scene.holders.items()
        )
        since_s = self._remember_waiting([one.job.id for one in candidates], scene)
        waiting = tuple(scene.waiting(one, since_s[one.job.id], lineup.rank[one.job.raw_id]) for one in candidates)
        promised = tuple(booking.promise for booking in plan.bookings)
        nodes, sharing = scene.nodes(self.meter.gpus.values()), not self.why_not_placing
        verdict = self._ask(Snapshot(world.now_s, nodes, running, waiting, promised, sharing, same_slots=True))

        warden.carry_out(verdict, scene)
        placer = Placer(self.settings, scene, lineup, plan, self._hands, verdict)
        placer.carry_out(over)
        for job_id in placer.failed:
            warden.spurn(job_id, "Slurm did not accept its pin", world.now_s)
        self.records.count_company(running, world.now_s)
        return verdict.changes_anything

    def _ask(self, snapshot: Snapshot) -> Verdict:
        with self.policy_lock:
            return Verdict(self.policy, snapshot)

    def _remember_waiting(self, job_ids: Sequence[str], scene: Scene) -> dict[str, float]:
        """Since when each job could have started. The policy forgets those that were cancelled before they did."""
        now_s, before = scene.world.now_s, self._waiting_since_s
        self._waiting_since_s = {job_id: before.get(job_id, now_s) for job_id in job_ids}
        with self.policy_lock:
            for job_id in (
                before.keys() - self._waiting_since_s.keys() - self.records.rows.keys() - scene.holders.keys()
            ):
                self.policy.finish(job_id, now_s, completed=False)
        return self._waiting_since_s

    def _imagine(self, scene: Scene) -> bool:
        """Ask where each job that has just started would have gone, had it and all the others come through EaCO."""
        now_s, known = scene.world.now_s, scene.holders.keys() if self._observed is None else self._observed
        running: list[Running] = []
        waiting: list[Waiting] = []
        for job_id, holder in scene.holders.items():
            one, row = scene.running(holder, True, False, False), self.records.rows.get(job_id)
            is_signed = (
                one.job.signature.exact or not holder.job.batch or now_s - holder.start_s > self.settings.daemon.lease_s
            )
            if job_id in known or row is None:
                running.append(one)
            elif is_signed:
                waiting.append(Waiting(one.job, now_s, nodes=scene.usher.nodes_for(holder.job)))
        self._observed = {one.job.id for one in running} | {one.job.id for one in waiting}
        verdict = self._ask(Snapshot(now_s, scene.nodes(self.meter.gpus.values()), tuple(running), tuple(waiting)))
        for action in verdict.answers:
            if isinstance(action, Place):
                self._hands.record(scene.holders[action.job].job, "would pin", action.reason, **verdict.grounds(action))
        return False
