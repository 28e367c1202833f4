from dataclasses import replace

import pytest

from eaco_slurm.slurm.read.cluster import PerGpu
from tests.api.rig import serving
from tests.daemon.samples import PARTITION

GPU = replace(PARTITION, nodes=frozenset({"node1"}))
PARTITIONS = {
    "gpu": GPU,
    "whole": replace(GPU, name="whole", exclusive=True, is_default=True),
    "pergpu": replace(GPU, name="pergpu", per_gpu=PerGpu(4)),
    "cpu": replace(GPU, name="cpu", nodes=frozenset({"other"})),
    "off": replace(GPU, name="off"),
}


@pytest.mark.parametrize(
    ("partition", "words"),
    [
        ("gpu", ""),
        ("typo", ""),
        ("", "whole nodes"),
        ("gpu,off", "is off"),
        ("gpu,pergpu", "differ"),
        ("cpu", "shards"),
    ],
)
def test_what_a_partition_rules_out(tmp_path, munge_socket, partition, words):
    with serving(tmp_path, munge_socket, '[sharing]\npartitions = ["gpu", "whole", "pergpu", "cpu"]') as daemon:
        daemon.show()
        daemon.cycle.view.state.config.partitions = PARTITIONS
        obstacle = daemon.call("/v1/forecast", {"exact": "1", "workload": "1", "partition": partition})["obstacle"]
    assert words in obstacle if words else obstacle == ""
