"""The table of `eaco status`."""

from typing import Any

from eaco_slurm.report.text import number, shortened, table


def gpus_text(status: dict[str, Any]) -> str:
    rows = (
        (
            f"{gpu['node']}:{gpu['slot']}",
            gpu["model"],
            number(gpu["util_pct"], "{:.0f}%"),
            number(gpu["memory_used_mib"], "{:.0f} MiB"),
            number(gpu["power_w"], "{:.0f} W"),
            ", ".join([*map(_job, gpu["jobs"]), *_remarks(gpu)]),
        )
        for gpu in status["gpus"]
    )
    lines = [table(("GPU", "MODEL", "UTIL", "MEMORY", "POWER", "JOBS"), rows, right=("UTIL", "MEMORY", "POWER"))]
    if status["why_not"]:
        lines.append(f"No new sharing: {status['why_not']}.")
    if status["stale"]:
        lines.append("This is out of date: the daemon cannot read Slurm. Its log says why.")
    if status["dropped_readings"]:
        lines.append(f"Impossible readings dropped since the daemon started: {status['dropped_readings']}.")
    return "\n".join(lines)


def _job(job: dict[str, Any]) -> str:
    who = f"{job['job']} {job['user']} {shortened(job['name'])}" if job["job"] else "another user's job"
    return f"{who} ({job['role']}{'' if job['state'] == 'running' else ', ' + job['state']})"


def _remarks(gpu: dict[str, Any]) -> list[str]:
    remark = "asleep" if not gpu["awake"] else gpu["trouble"] or ("" if gpu["fresh"] else "no fresh readings")
    return [f"[{remark}]"] if remark else []
