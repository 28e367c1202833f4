"""The policy's answer to one snapshot, with all else that acting on it needs of the policy."""

from collections.abc import Iterable
from dataclasses import asdict

from eaco_slurm.core.actions import Pause, Place, Queue, Refusal, Restart, Resume, Wait
from eaco_slurm.core.model import Gpu, Job, Snapshot
from eaco_slurm.core.policy import Policy


class Verdict:
    def __init__(self, policy: Policy, snapshot: Snapshot) -> None:
        actions = policy.decide(snapshot)
        self.orders = [action for action in actions if isinstance(action, Pause | Resume | Restart)]
        self.answers = [action for action in actions if isinstance(action, Place | Wait | Queue)]
        self.jobs: dict[str, Job] = {one.job.id: one.job for one in snapshot.running}
        self.jobs |= {one.job.id: one.job for one in snapshot.waiting}
        self.ledgers = [(one, ledger) for one in snapshot.running if (ledger := policy.ledger(one.job.id))]
        placed = (self.jobs[action.job] for action in self.answers if isinstance(action, Place))
        self._forecasts = {job.id: policy.forecast(job.signature, job.gpus, job.max_slowdown) for job in placed}

    @property
    def changes_anything(self) -> bool:
        return bool(self.orders or self._forecasts)

    def grounds(self, action: Place) -> dict[str, object]:
        """What is put on record with a placement."""
        return {
            "gpus": _names(action.gpus),
            "hosts": action.hosts,
            "slowdown": action.slowdown,
            "refused": describe(action.refused),
            "forecast": asdict(self._forecasts[action.job]),
        }


def describe(refused: Iterable[Refusal]) -> list[dict[str, object]]:
    return [{"gpus": _names(refusal.gpus), "reason": refusal.reason} for refusal in refused]


def _names(gpus: Iterable[Gpu]) -> list[str]:
    return [f"{gpu.node}:{gpu.slot}" for gpu in gpus]
