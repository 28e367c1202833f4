"""The real slurmctld and slurmd on what `eaco configure` writes for each site."""

import os
import re
import subprocess
from pathlib import Path

import pytest

from eaco_slurm.setup import conf_files
from eaco_slurm.slurm.formats.hostlists import hosts
from tests.setup.site_folders import RUNS, Site

# By site and request, what `scontrol show job` must show.
REQUESTS = {
    "generated-pcluster": {"-p q --gres=gpu:v100:2": "Features=v100 "},
    "line-per-node": {"-N3 --gres=gpu:2": "TresPerNode=gres/gpu:2", "--gpus=v100:6": "Features=v100 "},
    "mig-node": {
        "--gres=gpu:a100:1": "Features=only_a100 ",
        "--gres=gpu:a100:1 -w cut1": "TresPerNode=gres/gpu:a100:1",
        "--gres=gpu:1g.10gb:1": "TresPerNode=gres/gpu:1g.10gb:1",
    },
    "mixed-node": {
        "--gres=gpu:v100:1": "Features=v100 ",
        "--gres=gpu:v100:1 -w node3": "TresPerNode=gres/gpu:v100:1",
        "--gres=gpu:v100:1 -p old": "TresPerNode=gres/gpu:v100:1",
        "--gres=gpu:v100:1,gpu:t4:1": "TresPerNode=gres/gpu:v100:1,gres/gpu:t4:1",
    },
    "numa-as-socket": {"--gres=gpu:a100:8": "Features=a100 "},
    "two-a100-sizes": {"--gres=gpu:a100_sxm4_80gb:4": "Features=a100_sxm4_80gb "},
}


@pytest.fixture(scope="module")
def answers(image, tmp_path_factory):
    """By site, and then by request, node or `slurmctld`."""
    folder, names = tmp_path_factory.mktemp("sites"), set()
    for name, runs in RUNS.items():
        site = Site(name, folder)
        if name == "mixed-node":
            site.add("PartitionName=old Nodes=node3")
        site.configure()
        site.add("\n".join(REQUESTS[name]), "requests")
        site.add(" ".join(node for node, _, _ in runs), "nodes")
        records = conf_files.read(site.folder / "slurm.conf").records("NodeName")
        names.update(node for _, values in records for node in hosts(values["nodename"]))
    archive = subprocess.run(["tar", "-C", folder, "-c", "."], capture_output=True, check=True).stdout
    script = "mkdir /sites; tar -C /sites -x\n" + Path(__file__).with_name("slurm_accepts.sh").read_text()
    network = f"eaco-sites-{os.urandom(3).hex()}"  # slurmctld does not start on a host that has no address
    options = ["--rm", "-i", f"--network={network}", "--hostname=localhost"]
    options += ["--dns=127.0.0.1", "--dns-opt=timeout:1", "--dns-opt=attempts:1"]  # as in docker/compose.yaml
    options += [f"--add-host={name}:127.0.0.1" for name in names]
    subprocess.run(["docker", "network", "create", "--internal", network], check=True, capture_output=True)
    try:
        command = ["docker", "run", *options, image, "timeout", "100", "bash", "-c", script]
        done = subprocess.run(command, input=archive, capture_output=True)
    finally:
        subprocess.run(["docker", "network", "rm", network], capture_output=True)
    assert done.returncode == 0, done.stdout.decode() + done.stderr.decode()
    return {
        (site, what): said for site, what, said in (line.split("|", 2) for line in done.stdout.decode().splitlines())
    }


@pytest.mark.parametrize("name", RUNS)
def test_slurm_accepts_the_plan_and_serves_typed_requests(answers, name):
    assert not re.search(r"(?i)fatal|gres|lua|pars", answers[name, "slurmctld"])
    for request, shown in REQUESTS[name].items():
        assert shown in answers[name, request]
    for node, _, count in RUNS[name]:
        found = re.findall(r"Name=(?:gpu|shard) Type=\w+_(\d) Count=\d Index=\1 ", answers[name, node])
        assert len(found) == 2 * count, answers[name, node]
