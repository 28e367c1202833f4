"""All that the agent holds on its node, between the samples and the daemon's replies."""

import logging
import time

from eaco_slurm.agent.control import release
from eaco_slurm.agent.control.freezer import Freezer
from eaco_slurm.agent.control.journal import Journal
from eaco_slurm.agent.control.keeper import Keeper, Orders
from eaco_slurm.errors import EacoError
from eaco_slurm.settings import Agent

RESTORE_WAIT_S = 10
log = logging.getLogger(__name__)


class NodeControl:
    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self.freezer = Freezer(journal)
        self._keepers = [Keeper("frozen jobs", self.freezer)]

    def give(self, orders: Orders) -> None:
        for keeper in self._keepers:
            keeper.give(orders)

    def close(self) -> None:
        give_up_at = time.monotonic() + RESTORE_WAIT_S
        for keeper in self._keepers:
            keeper.close()
        for keeper in self._keepers:
            keeper.join(give_up_at)


def take_control(agent: Agent) -> NodeControl | None:
    """Undoes what an earlier agent left. None if this one can only measure."""
    journal = Journal(agent.state_dir)
    try:
        journal.claim()
    except BlockingIOError:
        log.warning("another agent holds %s, so this one only measures", journal.folder)
        return None
    except OSError as error:
        log.warning("cannot write to %s (%s), so the agent only measures", journal.folder, error.strerror)
        return None
    for subject, result in release.release_all(agent):
        log.log(logging.ERROR if isinstance(result, EacoError) else logging.INFO, "%s: %s", subject, result)
    return NodeControl(journal)
