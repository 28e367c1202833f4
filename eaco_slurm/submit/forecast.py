"""Asks the daemon how a job will share, and puts the answer into words."""

import time
from typing import Any, NamedTuple

from eaco_slurm.api import client
from eaco_slurm.api.marker import MATCHES, NO_LEASE, Marker
from eaco_slurm.settings import Daemon
from eaco_slurm.signature import sketch
from eaco_slurm.submit import obstacles
from eaco_slurm.submit.recognition import Recognition
from eaco_slurm.submit.request import Request


class Answer(NamedTuple):
    forecast: dict[str, Any]  # the fields of core.predict.records.Forecast, and energy_j; empty if the daemon was busy
    acting: bool
    why_not: str
    truncates_logs: bool
    obstacle: str = ""  # why jobs of its partition run as submitted
    requeues: bool = True  # the cluster's default


def consult(daemon: Daemon, marker: Marker, request: Request, timeout_s: float, *, compare: bool = False) -> Answer:
    """With `compare`, nothing will be submitted, and the daemon also looks for the nearest run."""
    question = {
        "exact": marker.exact,
        "workload": marker.workload,
        "name": request.name.encode(errors="replace").decode(),  # JSON cannot carry a byte that is not UTF-8
        "gpus": request.gpus or None,
        "max_slowdown": marker.max_slowdown,
        "traits": marker.traits if compare else marker.traits._replace(sketch=""),
        "restartable": bool(marker.restartable or marker.checkpoint_signal),
        "partition": request.given.get("partition", "").encode(errors="replace").decode(),
        "until_s": None if compare else time.time() + timeout_s,
    }
    answer = client.call(daemon, "/v1/forecast", question, timeout_s)
    newer = {name: answer[name] for name in Answer._field_defaults if name in answer}  # an older daemon lacks them
    return Answer(answer["forecast"] or {}, answer["acting"], answer["why_not"], answer["truncates_logs"], **newer)


def summary(answer: Answer, marker: Marker, request: Request) -> str:
    """One line."""
    figures = _figures(answer.forecast)
    alone = " and ".join(figures[name] for name in ("runtime", "energy") if name in figures)
    verdict = _verdict(answer, marker, request)
    return f"{verdict}; alone it takes about {alone}" if alone else verdict


def explanation(answer: Answer, marker: Marker, request: Request, known: Recognition, restarts: str) -> str:
    """A table of all that is known."""
    rows = {
        "prediction": _verdict(answer, marker, request),
        "history": _history(answer.forecast),
        "differs in": _difference(answer.forecast, known),
        **_figures(answer.forecast),
        "headroom": _headroom(answer.forecast, known),
        "max slowdown": f"{marker.max_slowdown:g}" if marker.max_slowdown else "the cluster's default",
        "restarts": restarts,
        "tag": marker.tag,
        "checkpoint on": marker.checkpoint_signal,
        "files": ", ".join(name if name.isprintable() else repr(name) for name in known.files),
        "signature": _signature(marker),
    }
    return "\n".join(f"{name:<14} {value}" for name, value in rows.items() if value)


def _signature(marker: Marker) -> str:
    files = f", files {marker.traits.files}" if marker.traits.files else ""
    return f"exact {marker.exact}, workload {marker.workload}{files}"


def _difference(forecast: dict[str, Any], known: Recognition) -> str:
    if not forecast.get("nearest"):
        return ""
    difference = sketch.difference(known.places, known.words, forecast["nearest"])
    return difference and f"{difference} (from your nearest run)"


def _headroom(forecast: dict[str, Any], known: Recognition) -> str:
    if known.doubt:
        return f"ample, since {known.doubt}; a tag would vouch for it"
    if forecast.get("peak_memory_mib") is None or forecast.get("peak_is_sure", True):
        return ""
    return "ample, until a run from eaco-sbatch with these files and in this folder has ended well"


def _history(forecast: dict[str, Any]) -> str:
    if not forecast:
        return ""
    match = MATCHES.get(forecast.get("match", ""))
    if not match:
        return "no run like this one"
    runs = forecast.get("runs")
    return f"1 run of {match}" if runs == 1 else f"{runs} runs of {match}"


def _verdict(answer: Answer, marker: Marker, request: Request) -> str:
    if request.gpus == 0:
        return "asks for no GPUs, so has none to share"
    if marker.exclusive:
        return "will run alone, as --eaco-exclusive asks, and be measured"
    if not answer.acting:
        return f"will run alone and be measured: {answer.why_not}"
    if marker.no_lease:
        return f"will run alone and be measured: {NO_LEASE[marker.no_lease]}"
    if obstacle := obstacles.why_whole_gpus(request) or answer.obstacle:
        return f"will run alone and be measured: {obstacle}"
    if request.requeue is False:
        return "will start alone, since a job with --no-requeue is never a guest; others may join it"
    if request.requeue is None and not answer.requeues:
        return "will start alone, since on this cluster only a job with --requeue is a guest; others may join it"
    if marker.once == "fixed":
        return "will start alone, since it names a fixed port or local path and cannot run twice; others may join it"
    if not answer.forecast:
        return "may share GPUs; the daemon was too busy to predict how"
    if not answer.forecast["shares"]:
        return f"is expected to start alone: {answer.forecast['reason']}"
    if marker.once and not answer.forecast.get("peak_is_sure", True):
        return "is expected to start alone: it cannot be run twice, and no run like it has ended well yet"
    if answer.forecast.get("code", "joins") != "joins":
        return str(answer.forecast["reason"]).removeprefix("it ")
    if slowdown := answer.forecast.get("slowdown"):
        return f"can share GPUs, about {max(slowdown - 1, 0):.0%} slower beside a job like it"
    return "can share GPUs"


def _figures(forecast: dict[str, Any]) -> dict[str, str]:
    wordings = (
        ("runtime", "runtime_s", _duration),
        ("energy", "energy_j", _energy),
        ("utilisation", "util_pct", "{:.0f}% of each GPU".format),
        ("peak memory", "peak_memory_mib", "{:.0f} MiB on each GPU".format),
        ("power", "power_w", "{:.0f} W above idle on each GPU".format),
    )
    return {name: word(forecast[field]) for name, field, word in wordings if forecast.get(field) is not None}


def _duration(runtime_s: float) -> str:
    if runtime_s < 120:
        return f"{runtime_s:.0f} s"
    if runtime_s < 7200:
        return f"{runtime_s / 60:.0f} min"
    return f"{runtime_s / 3600:.1f} h"


def _energy(energy_j: float) -> str:
    energy_wh = energy_j / 3600
    return f"{energy_wh:.1f} Wh" if energy_wh < 1000 else f"{energy_wh / 1000:.1f} kWh"
