import re

import pytest

from eaco_slurm.slurm import commands


class Commands:
    """Stands in for Slurm's commands, and keeps each command line."""

    def __init__(self):
        self.ran, self.config, self.jobs = [], {"SLURM_VERSION": "24.11.5"}, []
        self.nodes = []  # the lines of `scontrol show node`

    def run(self, *command):
        self.ran.append(" ".join(command))
        if command == ("scontrol", "show", "config"):
            return "".join(f"{key:<23} = {value}\n" for key, value in self.config.items()).encode()
        if command[-2:] == ("show", "node"):
            return "\n".join(self.nodes).encode()
        if command[0] == "squeue":
            fields = re.findall(r"([\w-]+):0(\|\w+\|)", command[-1])
            lines = ("".join(job.get(name, "N/A") + separator for name, separator in fields) for job in self.jobs)
            return "\n".join(lines).encode()
        return b""


@pytest.fixture
def shell(monkeypatch):
    stand_in = Commands()
    monkeypatch.setattr(commands, "run", stand_in.run)
    return stand_in
