"""A site runs release 6e2c59a, as its docs set it up and on its history. It upgrades by docs/install.md, under jobs.

source-6e2c59a.tar.xz is `git archive 6e2c59a eaco_slurm sql slurm-conf wrappers docker/etc/eaco.toml | xz`.
"""

import json
import re
from pathlib import Path

import pytest

from tests.cluster import sites
from tests.cluster.harness import train, wait_for

RELEASED = Path(__file__).parents[1] / "release"
OLD = "/home/release-6e2c59a"  # /home is on every host
COMMAND = f"""#!/opt/eaco/bin/python
import sys
sys.path.insert(0, "{OLD}")
from eaco_slurm.{{}} import main
sys.exit(main())
"""
KNOWN = "--eaco-tag gp1051"  # the release's history has runs of alexnet on one GPU under this tag
TRAINS = f"{train('alexnet', 300)} & until [ -e {OLD}/done ]; do sleep 0.3; done; kill $!"
SHOWS = (
    "echo $XLA_PYTHON_CLIENT_PREALLOCATE; touch $EACO_PROGRESS_FILE; ls /tmp/eaco-progress-$SLURM_JOB_ID-* | wc -l;"
    " srun -n2 --gpu-bind=map_gpu:1,0 -l printenv CUDA_VISIBLE_DEVICES | sort | xargs"
)


def configure(cluster, node):
    """Has `eaco configure` write its files on a node, and copies them to every host."""
    folder = cluster.admin(f"mktemp -d -p {OLD}")
    printed = cluster.admin(f"eaco configure --write {folder}", host=node)
    copies = [line for line in re.findall(r"(?m)^ +(cp -r .*)", printed) if "systemd" not in line]
    sites.on(cluster, sites.HOSTS, "; ".join(copies))
    return printed


def reconfigure(cluster):
    cluster.admin("scontrol reconfigure")
    wait_for(lambda: cluster.run("sinfo").returncode == 0, "the controller")


def wait_for_daemon(cluster):
    def hears_every_agent():
        done = cluster.run("eaco", "status", "--json", user="root")
        return done.returncode == 0 and [gpu["fresh"] for gpu in json.loads(done.stdout)["gpus"]] == [True] * 16

    wait_for(hears_every_agent, "the daemon to hear every agent")


@pytest.fixture
def old_site(cluster):
    cluster.admin(f"install -d -m 777 {OLD}", undo=f"rm -r {OLD}")
    unpack = f"cat >{OLD}/source.tar.xz; python3 -m tarfile -e {OLD}/source.tar.xz {OLD}"
    cluster.sh(unpack, user="root", stdin=(RELEASED / "source-6e2c59a.tar.xz").read_bytes())
    for name, module in (("eaco", "cli.main"), ("eaco-sbatch", "submit.entry")):
        cluster.sh(f"cd {OLD}; cat >{name}; chmod 755 {name}", user="root", stdin=COMMAND.format(module).encode())
    cluster.undo.callback(cluster.admin, "rm -f /var/lib/eaco/old.db*", host="daemon")
    cluster.sh("cat >/var/lib/eaco/old.db", "slurm", "daemon", (RELEASED / "history-0001.db").read_bytes())
    sites.keep_installation(cluster)
    sites.restore_slurms_files(cluster)
    edits = """-e '/^host/a database = "sqlite:////var/lib/eaco/old.db"' -e 's/^timeout_s = 1/timeout_s = 10/'"""
    settings = f"sed {edits} {OLD}/docker/etc/eaco.toml"
    sites.on(
        cluster,
        sites.HOSTS,
        f"{sites.EMPTY_EACO}; {settings} >/etc/eaco/eaco.toml; ln -sf {OLD}/eaco {OLD}/eaco-sbatch /usr/local/bin",
    )
    for node in ("node1", "node4"):
        configure(cluster, node)
    sites.restart_slurm(cluster)
    sites.restart_eaco(cluster)
    wait_for_daemon(cluster)
    return cluster


def test_a_site_of_the_last_release_upgrades_under_running_jobs(old_site):
    cluster = old_site

    def submit_showing(node, options=""):
        log = cluster.sh(f"log=$(mktemp -p {OLD}); echo stale >$log; echo $log")
        return cluster.submit(SHOWS, f"-w {node} -n2 --gres=gpu:2 -o {log} --eaco-tag shows {options}"), log

    def assert_served_once(job, log):
        cluster.wait_state(job, "COMPLETED")
        assert cluster.is_pinned(job)
        lines = cluster.sh(f"cat {log}").splitlines()
        assert len(lines) == 3, (job, lines)
        prepared, progress_files, bound = lines
        _, first, _, second = bound.split()
        assert (prepared, progress_files, int(first) - int(second)) == ("false", "1", 1)

    def history():
        rows = json.loads(cluster.admin("eaco report --json --since 2020-01-01"))["jobs"]
        return {(row["job"], row["submit_s"], row["gpu_energy_j"]) for row in rows if row["end_s"]}

    assert "/etc/eaco/eaco-task-prolog" in cluster.sh("scontrol show config")
    plain = cluster.submit(TRAINS, "-w node1 --gres=gpu:v100:3", sbatch="sbatch")  # so the others must share
    cluster.wait_state(plain, "RUNNING")
    host, guest = (cluster.submit(TRAINS, f"-w node1 --gres=gpu:1 -t 10 {KNOWN}") for _ in range(2))
    gate = cluster.submit(f"until [ -e {OLD}/upgraded ]; do sleep 0.3; done; sleep 3", "", sbatch="sbatch")
    queued = submit_showing("node3", f"-d afterok:{gate}")
    assert cluster.gpus_of(guest) == cluster.gpus_of(host)
    recorded = history()
    assert len(recorded) > 100

    sites.on(cluster, sites.HOSTS, sites.LINK_COMMANDS)
    assert "Take eaco-task-prolog out" in configure(cluster, "node1")
    cluster.admin(f"cp {OLD}/wrappers/eaco-task-prolog /etc/eaco", host="node2")  # a site may have its own copy
    reconfigure(cluster)
    sites.restart_eaco(cluster)
    wait_for_daemon(cluster)
    cluster.sh(f"touch {OLD}/upgraded")

    assert history() >= recorded
    latecomer = cluster.submit(TRAINS, f"-w node1 --gres=gpu:1 -t 10 {KNOWN}")
    for job in (submit_showing("node2"), submit_showing("node3"), queued):
        assert_served_once(*job)
    assert cluster.gpus_of(latecomer) == cluster.gpus_of(host)

    sites.on(cluster, sites.HOSTS, "sed -i /^TaskProlog=/d /etc/slurm/slurm.conf")
    reconfigure(cluster)
    assert_served_once(*submit_showing("node3"))
    checks = json.loads(cluster.admin("eaco doctor --json", host="node1"))["checks"]
    assert {check["check"] for check in checks if check["result"] == "warning"} == {"confinement", "power_saving"}

    cluster.sh(f"touch {OLD}/done")
    for job in (host, guest, plain, latecomer):
        assert cluster.wait_state(job, "COMPLETED")["Restarts"] == "0"
