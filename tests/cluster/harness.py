"""Drives the Docker cluster as its users and its admin would."""

import json
import re
import shlex
import subprocess
import time
from contextlib import ExitStack
from pathlib import Path

CLUSTER = Path(__file__).parents[2] / "docker" / "cluster"


def wait_for(condition, what, timeout_s=60):
    """The first true value of `condition()`."""
    deadline = time.monotonic() + timeout_s
    while not (value := condition()):
        assert time.monotonic() < deadline, f"waited {timeout_s} s for {what}"
        time.sleep(0.3)
    return value


class Cluster:
    def __init__(self):
        self.undo = ExitStack()

    def run(self, *command, user="user1", host="login", stdin=b""):
        """The finished process, with its output as bytes."""
        home = f"/home/{user}" if user.startswith("user") else "/tmp"
        docker = ["docker", "exec", "-i", "-u", user, "-e", f"USER={user}", "-w", home, f"eaco-{host}"]
        return subprocess.run([*docker, *command], input=stdin, capture_output=True, timeout=180)

    def sh(self, line, user="user1", host="login", stdin=b""):
        """The output of a shell line, which must succeed."""
        done = self.run("bash", "-ec", line, user=user, host=host, stdin=stdin)
        assert done.returncode == 0, f"{line}: {done.stdout!r} {done.stderr!r}"
        return done.stdout.decode(errors="replace").strip()

    def admin(self, line, undo=None, host="login"):
        """Run a line as root now, and `undo` when the test ends."""
        if undo:
            self.undo.callback(self.sh, undo, user="root", host=host)
        return self.sh(line, user="root", host=host)

    def stop(self, service, host):
        self.admin(f"sv -w 1 force-stop /etc/sv/{service} || true", undo=f"sv up /etc/sv/{service}", host=host)

    def start(self, service, host):
        self.admin(f"sv up /etc/sv/{service}", host=host)

    def submit(self, command, options="--gres=gpu:1", user="user1", sbatch="eaco-sbatch"):
        return self.sh(f"{sbatch} --parsable {options} --wrap {shlex.quote(command)}", user=user)

    def job(self, job):
        """The fields of `scontrol show job`; a value ends at its first space."""
        text = self.sh(f"scontrol -d -o show job {job}", user="root")
        return dict(reversed(re.findall(r"(?:^|\s)([\w/:]+)=(\S*)", text)))

    def wait_state(self, job, *states, timeout_s=60):
        def reached():
            fields = self.job(job)
            return fields["JobState"] in states and fields

        return wait_for(reached, f"job {job} to be {' or '.join(states)}", timeout_s)

    def log(self, job, user="user1"):
        return self.sh(f"cat slurm-{job}.out 2>/dev/null || true", user=user)

    def status(self, user="root"):
        return json.loads(self.sh("eaco status --json", user=user))

    def is_ready(self):
        done = self.run("eaco", "status", "--json", user="root")
        gpus = json.loads(done.stdout)["gpus"] if done.returncode == 0 else []
        return len(gpus) == 12 and all(gpu["fresh"] and not gpu["jobs"] and not gpu["trouble"] for gpu in gpus)

    def reset(self):
        self.run("sh", "-c", "scancel -Q -u user1; scancel -Q -u user2", user="root")
        self.undo.close()
        wait_for(lambda: not self.sh("squeue -h", user="root"), "an empty queue")
        wait_for(self.is_ready, "the daemon to see 12 idle GPUs")
