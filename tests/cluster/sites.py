"""Runs the cluster on other files of Slurm's, until the test ends."""

from concurrent.futures import ThreadPoolExecutor

from tests.cluster.harness import wait_for

NODES = "node1", "node2", "node3", "node4"
HOSTS = "controller", "daemon", "login", *NODES
SITE = "/opt/source/docker/etc"  # a site before EaCO
LINK_COMMANDS = "ln -sf /opt/eaco/bin/eaco /opt/eaco/bin/eaco-sbatch /usr/local/bin"
INSTALLED = "/tmp/as-installed"
# The folders stay, since under some of Docker's storage drivers one that is made anew still holds the image's files.
EMPTY_SLURM = "find /etc/slurm -type f -delete"
EMPTY_EACO = "find /etc/eaco -type f -delete"
# A copy of /etc/slurm from before EaCO, as docs/install.md has its admin keep one.
COPY_BEFORE_EACO = f"""mkdir /tmp/slurm-before-eaco; cd {SITE}
cp slurm.conf gres.conf cgroup.conf job_submit.lua /tmp/slurm-before-eaco"""


def on(cluster, hosts, line):
    """Run a line as root on these hosts at once."""
    with ThreadPoolExecutor(len(hosts)) as pool:
        return list(pool.map(lambda host: cluster.admin(line, host=host), hosts))


def restart(cluster, hosts, service):
    on(cluster, hosts, f"sv -w 10 force-restart /etc/sv/{service} || true")


def wait_for_idle_nodes(cluster):
    def are_idle():
        cluster.run("scontrol", "update", "nodename=node[1-4]", "state=resume", user="root")
        return cluster.run("sinfo", "-hN", "-p", "mixed", "-o", "%t").stdout.split() == [b"idle"] * len(NODES)

    wait_for(are_idle, "four idle nodes")


def restart_slurm(cluster):
    restart(cluster, ["controller"], "slurmctld")
    restart(cluster, NODES, "slurmd")
    wait_for_idle_nodes(cluster)


def restart_eaco(cluster):
    restart(cluster, ["daemon"], "daemon")
    restart(cluster, NODES, "agent")
    restart(cluster, ["controller"], "release-timer")


def keep_installation(cluster):
    """Puts Slurm's files, EaCO's and its commands back when the test ends, and restarts both."""

    def put_back():
        files = f"cd {INSTALLED}; rm -r /tmp/slurm-before-eaco; {EMPTY_SLURM}; {EMPTY_EACO}; cp -a slurm eaco /etc"
        on(cluster, HOSTS, f"{files}; {LINK_COMMANDS}; cd; rm -r {INSTALLED}")
        restart_slurm(cluster)
        restart_eaco(cluster)

    on(cluster, HOSTS, f"mkdir {INSTALLED}; cp -a /etc/slurm /etc/eaco {INSTALLED}; {COPY_BEFORE_EACO}")
    cluster.undo.callback(put_back)


def restore_slurms_files(cluster):
    on(cluster, HOSTS, f"{EMPTY_SLURM}; cp -a /tmp/slurm-before-eaco/* /etc/slurm")
