"""`eaco hook`: what the epilogs call."""

import gc

import click


@click.group(hidden=True)
def hook() -> None:
    """For Slurm's epilogs. Each imports only what it needs, since Slurm waits for it."""
    gc.disable()


@hook.command("job-ended")
@click.argument("job", type=int, required=False)
def job_ended(job: int | None) -> None:
    """Undo what the agent did for JOB, tell the daemon that GPUs are free, and give it a moment to pin the next job."""
    import signal

    from eaco_slurm import settings
    from eaco_slurm.agent.control.release import release_job
    from eaco_slurm.api import client

    known = settings.load()
    if job is not None:
        release_job(known.agent, job)
    signal.setitimer(signal.ITIMER_REAL, 0.8)  # ends this process, also if it hangs on a name or on MUNGE
    client.call(known.daemon, "/v1/job-ended", {}, timeout_s=1)


@hook.command("try-ended")
@click.argument("job", type=int)
@click.argument("node", envvar="SLURMD_NODENAME")
@click.argument("uid", type=int, envvar="SLURM_JOB_UID")
@click.argument("gid", type=int, envvar="SLURM_JOB_GID")
def try_ended(job: int, node: str, uid: int, gid: int) -> None:
    """Requeue JOB if it has died of its company or left on its checkpoint signal, else add its summary to its log."""
    import time

    from eaco_slurm import settings
    from eaco_slurm.slurm import array_dependants, epilog
    from eaco_slurm.slurm.job_logs import JobLogs, take_marks
    from eaco_slurm.slurm.live import LiveSlurm
    from eaco_slurm.slurm.read import ending

    known, slurm, ended = settings.load(), LiveSlurm(), ending.read(job)
    logs = JobLogs(uid, gid, ended.logs, take_marks(known.agent.state_dir, job))
    if ended.batch_host != node:  # each of its nodes runs the epilog, and one is enough
        return
    for record in (record for record in slurm.jobs([str(job)]) if record.raw_id == job):
        is_requeued = epilog.after_try(slurm, record, ended, logs, known, time.time())
        has_failed = ended.status != 0 or not ended.by_itself
        if record.array_id and has_failed and not (is_requeued or ended.requeued):
            array_dependants.unmend(record.array_id)
        elif record.array_id and ((is_requeued and has_failed) or record.rerun):
            array_dependants.mend(record.array_id)
        if record.marker and record.marker.summary and not (is_requeued or ended.requeued):
            from eaco_slurm.report import summary

            logs.append(summary.for_log(known.daemon, record.id, record.user))


@hook.command()
@click.argument("job", type=int)
@click.argument("restarts", type=int, envvar="SLURM_JOB_RESTART_COUNT", required=False)
def unpin(job: int, restarts: int | None) -> None:
    """Give JOB its own request back, if it was requeued."""
    from eaco_slurm.slurm.apply import unpin_if_requeued
    from eaco_slurm.slurm.live import LiveSlurm

    unpin_if_requeued(LiveSlurm(), job, restarts)
