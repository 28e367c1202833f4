"""What one cycle has ordered of the nodes. It never changes, so the route for samples can read it."""

from collections.abc import Container, Mapping
from dataclasses import dataclass, field

from eaco_slurm.api.desired import Desired, Freeze


@dataclass(frozen=True, slots=True)
class Orders:
    heard: Container[str] = ()  # the nodes whose samples the cycle knew
    freezes: Mapping[str, Mapping[int, float]] = field(default_factory=dict)  # by node: until when, by raw id

    def desired(self, node: str, now_s: float) -> Desired | None:
        """None until a cycle has decided for the node. Orders run out even if no further cycle succeeds."""
        if node not in self.heard:
            return None
        freezes = self.freezes.get(node, {}).items()
        return Desired(tuple(Freeze(job, until - now_s) for job, until in freezes if until > now_s))
