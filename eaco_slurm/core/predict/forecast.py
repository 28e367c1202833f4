"""What the history says of a job before it runs, in words for its owner."""

from statistics import median

from eaco_slurm.core.model import Signature
from eaco_slurm.core.predict.interference import Interference, workload_of
from eaco_slurm.core.predict.profiles import Profiles
from eaco_slurm.core.predict.records import Forecast
from eaco_slurm.core.predict.runtimes import Runtimes

LIGHT_PCT = 10.0  # the utilisation of the kindest partner that a job can hope for


def foresee(
    signature: Signature,
    gpus: int | None,
    max_slowdown: float,
    history: tuple[Profiles, Runtimes, Interference],
) -> Forecast:
    profiles, runtimes, interference = history
    gpus = gpus or profiles.latest_size(signature)
    level, past = runtimes.past(signature, gpus)
    runtime_s = median(runtime_s for runtime_s, _ in past) if past else None
    profile = profiles.find(signature, gpus) if gpus else None
    nearest = "" if profile and profile.peak_is_sure else profiles.nearest(signature)
    if profile is None:
        known = "its memory and utilisation are not known yet" if past else "the history does not know it"
        if profiles.has_died(signature):
            known = "it ran out of memory beside another job"
        reason = f"{known}, so it starts alone and is measured"
        return Forecast(level, len(past), False, reason, runtime_s, nearest=nearest)
    twins, _ = interference.predict([workload_of(signature, "")] * 2, 2 * profile.util_pct, profile.model)
    kindest = interference.hinge(profile.model, signature.user).predict(2, profile.util_pct + LIGHT_PCT)
    shares = min(twins[0].value, kindest) <= max_slowdown
    if twins[0].value <= max_slowdown:
        reason = "it shares well, where the peaks of memory fit"
    elif shares:
        reason = "it can share with lighter jobs"
    else:
        reason = f"company would slow it beyond its budget of {max_slowdown:g}"
    return Forecast(
        "exact" if level == "exact" else "workload",
        max(len(past) if level != "name" else 0, profile.runs),
        shares,
        reason,
        runtime_s,
        profile.util_pct,
        profile.peak_memory_mib,
        profile.power_w,
        twins[0].value,
        peak_is_sure=profile.peak_is_sure,
        nearest=nearest,
    )
