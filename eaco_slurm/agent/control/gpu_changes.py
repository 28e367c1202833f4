"""The records of a GPU's lock and of its power limit. Each can undo itself, in whichever process finds it."""

from contextlib import suppress
from dataclasses import dataclass
from typing import ClassVar


@dataclass(frozen=True, slots=True)
class Locked:
    kind: ClassVar[str] = "lock"
    undone: ClassVar[str] = "its clock is free"

    slot: int
    until: float
    jobs: tuple[int, ...]
    clock_mhz: int

    def undo(self, uuid: str) -> None:
        from eaco_slurm.agent.gpu import writes  # only now, since most epilogs have no need to load pynvml

        with suppress(writes.NotSupported):  # then it was never locked
            writes.unlock_clock(uuid)


@dataclass(frozen=True, slots=True)
class Limited:
    kind: ClassVar[str] = "limit"
    undone: ClassVar[str] = "its power limit is the site's"
    jobs: ClassVar[tuple[int, ...]] = ()  # it outlasts them

    slot: int
    until: float
    own_mw: int
    limit_mw: int
    former_mw: int  # in force until the driver has taken `limit_mw`

    def is_ours(self, limit_mw: int | None) -> bool:
        """Any other limit was set by somebody else since, and is the site's own from then on."""
        return limit_mw in (self.limit_mw, self.former_mw) and limit_mw != self.own_mw

    def undo(self, uuid: str) -> None:
        from eaco_slurm.agent.gpu import writes

        if self.is_ours(writes.power_limit_mw(uuid)):
            writes.set_power_limit(uuid, self.own_mw)
