"""The gateway's contract, against the in-memory Slurm. tests/cluster runs it against the real one."""

import pytest

from eaco_slurm.sim.slurm.controller import Controller, Listener
from eaco_slurm.sim.slurm.gateway import SimulatedSlurm
from eaco_slurm.sim.slurm.site import NodeSpec, Setup, Submission
from tests.cycle.gateway_contract import CONTRACT, Driver
from tests.cycle.rig import START

NODE = "node1"
LIKE_THE_TEST_CLUSTER = Setup(
    (NodeSpec(NODE, 4, "v100"),), max_time_min=1440, age_weight=6000, max_age_s=600, calc_period_s=60
)


class InMemory(Driver):
    def __init__(self):
        self._controller = Controller(LIKE_THE_TEST_CLUSTER, Listener(), START)
        super().__init__(SimulatedSlurm(self._controller), NODE)

    def submit(self, gpus=1, limit_min=10, after=None, **options):
        asked = Submission("ann", gpus, limit_min=limit_min, after=after and int(after), required_nodes=NODE, **options)
        job = self._controller.submit(asked)
        self._controller.schedule()
        return str(job.raw_id)

    def finish(self, job_id):
        self._controller.end(self._controller.jobs[int(job_id)])

    def now(self):
        return self._controller.now_s

    def tick(self):
        self._controller.advance(self.now() + 1)
        self._controller.schedule()


@pytest.mark.parametrize("clause", CONTRACT, ids=lambda clause: clause.__name__)
def test_the_in_memory_slurm_keeps_the_contract(clause):
    clause(InMemory())
