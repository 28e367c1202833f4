"""The calls that change a job. A job is named as commands name it: `7`, `7_3` or `7_[3-9]`."""

import time
from collections.abc import Mapping
from contextlib import suppress

from eaco_slurm.slurm import commands
from eaco_slurm.slurm.gateway import Receivers
from eaco_slurm.slurm.pyslurm import native

_UNCONFIRMED = {"STOP": ("SIGNALING",), "CONT": ("SIGNALING", "STOPPED")}  # a job's states after each signal
_CONFIRM_S = 2


def update(job_id: str, fields: Mapping[str, str]) -> None:
    """All of `fields`, in `scontrol`'s words, in one call: the scheduler never sees some of them without the rest."""
    if not native.call("update", job_id, dict(fields)):
        commands.run("scontrol", "update", f"JobId={job_id}", *(f"{key}={value}" for key, value in fields.items()))


def release(job_id: str) -> None:
    if not native.call("release", job_id):
        commands.run("scontrol", "release", job_id)


def requeue(job_id: str) -> None:
    if not native.call("requeue", job_id):
        commands.run("scontrol", "requeue", job_id)


def requeue_unless_ended(job_id: str) -> None:
    """A plain requeue would run a job again that has just finished. pyslurm has no word for the difference."""
    commands.run("scontrol", "requeue", "Incomplete", job_id)


def signal(job_id: str, name: str, to: Receivers) -> None:
    if not native.call("signal", job_id, name, to):
        commands.run("scancel", f"--signal={name}", *([] if to == "steps" else [f"--{to}"]), job_id)
        if name in _UNCONFIRMED:
            _await_confirmation(job_id, _UNCONFIRMED[name])


def _await_confirmation(job_id: str, unconfirmed: tuple[str, ...]) -> None:
    """Slurm refuses a STOP or CONT until the nodes have confirmed the last, and `scancel` then sleeps for 5 s."""
    until_s = time.monotonic() + _CONFIRM_S
    with suppress(commands.SlurmError):  # the signal is sent either way
        while time.monotonic() < until_s:
            rows = commands.table(["squeue", "--all", "--local", "--states=all", f"--jobs={job_id}"], ["State"])
            if not any(state in unconfirmed for (state,) in rows):
                return
            time.sleep(0.05)
