"""`eaco history`."""

from pathlib import Path
from typing import Any

import click

from eaco_slurm import settings
from eaco_slurm.api import client
from eaco_slurm.slurm.dumps import DumpedJob, read_dump

RUNS_PER_REQUEST = 300  # with the longest names, these still fit one request


@click.group()
def history() -> None:
    """Add to the daemon's history."""


@history.command("import")
@click.argument("file", type=click.Path(path_type=Path))
@click.option("--fields", help="The dump's columns, between commas, if it has no header.")
def import_(file: Path, fields: str | None) -> None:
    """Seed runtimes from a dump of sacct, --parsable2 or --json. Safe to repeat. For admins.

    \b
    Example:
      sacct -a -X -P -S now-90days -o JobID,User,Start,End,State,Timelimit,AllocTRES,JobName > jobs.txt
      eaco history import jobs.txt
    """
    daemon, jobs = settings.load().daemon, read_dump(file, fields)
    runs = [_run(job) for job in sorted(filter(_has_runtime, jobs), key=lambda job: job.end_s or 0)]
    requests = (runs[start : start + RUNS_PER_REQUEST] for start in range(0, len(runs), RUNS_PER_REQUEST))
    added = sum(client.call(daemon, "/v1/runs", request)["added"] for request in requests)
    skipped = len(jobs) - len(runs)
    click.echo(f"Added {added} runs; {len(runs) - added} were known; {skipped} jobs had no GPU or did not complete.")


def _has_runtime(job: DumpedJob) -> bool:
    return bool(job.gpus and job.end_s and job.elapsed_s and job.state in ("COMPLETED", ""))


def _run(job: DumpedJob) -> dict[str, Any]:
    names = {"job": job.id[:100], "user": job.user[:64], "name": job.name[:200]}
    return names | {"gpus": job.gpus, "end_s": job.end_s, "runtime_s": job.elapsed_s, "time_limit_s": job.time_limit_s}
