"""The answer to `eaco explain`: all that is on record of one job."""

import json
import math
from typing import Any

from eaco_slurm.api.reports import as_object, jobs_of
from eaco_slurm.daemon.cycle import Cycle
from eaco_slurm.daemon.http.status import slack_s
from eaco_slurm.history import queries
from eaco_slurm.history.figures import Figures
from eaco_slurm.history.tables import DecisionRow


def story(loop: Cycle, job: str, user: str | None, figures: Figures) -> dict[str, Any] | None:
    """None if nothing is known of the job, or it is not `user`'s."""
    rows = jobs_of(figures.page())
    own = [row for row in rows if row.job == job]
    row = own[-1] if own else None  # Slurm reuses ids
    tasks = [] if row else list(dict.fromkeys(task.job for task in rows))
    decisions = queries.decisions_under(loop.database, [job, job.partition("_")[0]], user)
    since_s, left_s = (row.submit_s, row.start_s + 1) if row else (0, math.inf)
    # An array's common record speaks for a task only until the task leaves it.
    left_s = min([left_s, *(one.time_s for one in decisions if one.job == job and one.time_s >= since_s)])
    decisions = [one for one in decisions if one.time_s >= since_s and (one.job == job or one.time_s <= left_s)]
    waits_for = _waits_for(loop, job, user)
    if not (row or tasks or decisions or waits_for):
        return None
    return {
        "job": job,
        "record": row and as_object(row),
        "tasks": tasks,
        "waits_for": waits_for,
        "slack_s": slack_s(loop.records.rows.get(job)) if row and row.end_s is None else None,
        "decisions": [describe(one) for one in decisions],
    }


def describe(row: DecisionRow) -> dict[str, Any]:
    return {"job": row.job, "time_s": row.time_s, "action": row.action, "reason": row.reason, **json.loads(row.detail)}


def _waits_for(loop: Cycle, job: str, user: str | None) -> str | None:
    """Slurm's reason, if the job is in its queue."""
    first, _, task = job.partition("_")
    for queued in loop.scene.world.jobs if loop.scene else ():
        is_it = (queued.array_id or queued.raw_id) == int(first) and (not task or int(task) in queued.tasks)
        if is_it and queued.is_waiting and user in (None, queued.user):
            return "EaCO's placement" if queued.is_deferred_by_eaco else queued.reason or "None"
    return None
