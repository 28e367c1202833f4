"""Plans for the sites in `sites/`, each a folder of Slurm's files as some cluster has them."""

import shutil
from pathlib import Path

from eaco_slurm.setup import conf_files
from eaco_slurm.setup.configure import proposal
from tests.setup.cards import cards

SITES = Path(__file__).with_name("sites")
V100, A100_40, A100_80 = "Tesla V100-SXM2-32GB", "NVIDIA A100-SXM4-40GB", "NVIDIA A100-SXM4-80GB"
# Where an admin would run `eaco configure`, and the GPUs that it finds there.
RUNS = {
    "generated-pcluster": [("q-dy-big-1", V100, 2)],
    "line-per-node": [("box2", V100, 2)],
    "mig-node": [("whole1", A100_80, 4)],
    "mixed-node": [("node1", V100, 4)],
    "numa-as-socket": [("epyc1", A100_80, 8)],
    "two-a100-sizes": [("small1", A100_40, 4), ("large1", A100_80, 4)],
}


class Site:
    def __init__(self, name, parent):
        self.name, self.folder = name, Path(shutil.copytree(SITES / name, parent / name))

    def add(self, text, name="slurm.conf"):
        with (self.folder / name).open("a") as file:
            file.write(text + "\n")

    def text(self, name="slurm.conf"):
        return (self.folder / name).read_text()

    def records(self, kind="NodeName"):
        conf = conf_files.read(self.folder / "slurm.conf")
        return {values[kind.lower()]: values for _, values in conf.records(kind)}

    def plan(self, node, product, count, layout=None, alike=None, gpus=None):
        conf = conf_files.read(self.folder / "slurm.conf")
        return proposal.propose(conf, node, gpus or cards(range(count), product), layout or {}, None, None, alike)

    def install(self, plan):
        """Returns whether any of Slurm's files changed."""
        files = [file for file in plan.files if file.path.is_relative_to(self.folder)]
        for file in files:
            file.path.write_text(file.text)
        return bool(files)

    def configure(self):
        """Returns what is left to the admin."""
        steps = []
        for run in RUNS[self.name]:
            self.install(plan := self.plan(*run))
            steps += plan.steps
        return "\n".join(steps)
