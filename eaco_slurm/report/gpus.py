"""The table of `eaco status`."""

from typing import Any

from eaco_slurm.report.text import counted, duration, number, shortened, table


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
    gpus = table(("GPU", "MODEL", "UTIL", "MEMORY", "POWER", "JOBS"), rows, right=("UTIL", "MEMORY", "POWER"))
    lines = [_summary(status["gpus"])]  # first, since a watched table may be taller than the terminal
    if status["why_not"]:
        lines.append(f"No new sharing: {status['why_not']}.")
    if status["stale"]:
        lines.append("This is out of date: the daemon cannot read Slurm. Its log says why.")
    if status["dropped_readings"]:
        lines.append(f"Impossible readings dropped since the daemon started: {status['dropped_readings']}.")
    return "\n".join([*lines, gpus])


def _summary(gpus: list[dict[str, Any]]) -> str:
    used = sum(1 for gpu in gpus if gpu["jobs"])
    shared = sum(1 for gpu in gpus if len(gpu["jobs"]) > 1)
    nodes = {gpu["node"]: gpu["awake"] for gpu in gpus}
    power_w = sum(gpu["power_w"] or 0 for gpu in gpus)
    awake = f"{sum(nodes.values())} of {counted(len(nodes), 'node')} awake"
    return f"{used} of {counted(len(gpus), 'GPU')} in use, {shared} shared; {awake}; the GPUs draw {power_w:,.0f} W."


def _job(job: dict[str, Any]) -> str:
    who = f"{job['job']} {job['user']} {shortened(job['name'])}" if job["job"] else "another user's job"
    facts = [job["role"]]
    if job["state"] != "running":
        facts.append(job["state"])
    if job["slack_s"] is not None:
        facts.append(f"slack {duration(job['slack_s'])}")
    return f"{who} ({', '.join(facts)})"


def _remarks(gpu: dict[str, Any]) -> list[str]:
    if not gpu["awake"]:
        return ["[asleep]"]
    if gpu["trouble"]:
        return [f"[{gpu['trouble']}]"]
    if not gpu["fresh"]:
        return ["[no fresh readings]"]
    return []
