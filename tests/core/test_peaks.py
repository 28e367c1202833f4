"""Which runs vouch for a job's memory, and how surely."""

import pytest

from eaco_slurm.core.model import Job, Signature
from eaco_slurm.core.policy import Policy
from eaco_slurm.core.predict.profiles import Profiles
from eaco_slurm.core.predict.records import Run
from eaco_slurm.core.predict.runtimes import Runtimes
from eaco_slurm.core.traits import Traits
from tests.core.rig import RULES


def signed(exact="e", workload="w", **traits):
    return Signature("user1", exact, workload, "", Traits(**traits))


def run(peak_mib=4000, runtime_s=100, util_pct=20, gpus=1, died=False, **signature):
    return Run(signed(**signature), gpus, "v100", runtime_s, util_pct, peak_mib, out_of_memory=died)


def peak(runs, **signature):
    profiles = Profiles()
    for source, one in enumerate(runs):
        profiles.learn(one, source)
        profile = profiles.find(signed(**signature), 1)  # after each, so that a stale answer would show
    return profile and (profile.peak_memory_mib, profile.peak_is_sure)


@pytest.mark.parametrize(
    ("runs", "job", "expected"),
    [
        ([run()], {}, (4000, True)),
        ([run(runtime_s=None)], {}, (4000, False)),
        ([run(runtime_s=None), run(gpus=4)], {}, (4000, False)),
        ([run(), *[run(runtime_s=None)] * 20], {}, (4000, True)),
        ([run(files="a")], {"files": "a"}, (4000, True)),
        ([run(files="a")], {"files": "b"}, None),
        ([run()], {"files": "a", "context": "x"}, (4000, False)),
        ([run()], {"context": "x"}, (4000, True)),
        ([run(context="y")], {"context": "x"}, (4000, False)),
        ([run(uncertain=True)], {"uncertain": True}, (4000, False)),
        ([run(workload="old")], {"former": "old"}, (4000, False)),
        ([run(files="a", runtime_s=None), run(9000)], {"files": "a"}, (9000, False)),
        ([run(9000), run(files="a")], {"files": "a"}, (4000, True)),
    ],
)
def test_a_peak_is_sure_once_a_run_with_the_same_files_has_ended_well(runs, job, expected):
    assert peak(runs, **job) == expected


@pytest.mark.parametrize(
    ("runs", "peak_mib"),
    [
        ([run(30_000), run(), run()], 30_000),
        ([run(30_000), run(), run(), run()], 4000),
        ([*[run(30_000)] * 12, run(), run(), run()], 4000),
        ([run(30_000, runtime_s=None), run(), run(), run()], 4000),
        pytest.param([run(30_000), *[run(runtime_s=20, exact="short")] * 20], 30_000, id="shorter commands"),
        pytest.param([run(30_000), *[run(runtime_s=5)] * 20], 30_000, id="resumed near the end"),
        pytest.param([run(30_000), *[run(runtime_s=None)] * 20], 30_000, id="failed runs"),
        pytest.param([run(30_000), *[run(gpus=4)] * 20], 30_000, id="more GPUs"),
        pytest.param([run(30_000), run(), run(30_000), *[run()] * 5], 30_000, id="it comes back"),
    ],
)
def test_a_high_peak_fades_only_by_runs_that_would_have_shown_it(runs, peak_mib):
    assert peak(runs)[0] == peak_mib


def test_a_workload_that_died_of_memory_is_unknown_until_it_has_ended_well_alone():
    runs = [run(), run(5000, runtime_s=None, util_pct=None, died=True)]
    for no_proof in run(runtime_s=None), run(util_pct=None), run(runtime_s=20, exact="short"):
        runs.append(no_proof)
        assert peak(runs) is None
    assert peak([*runs, run(20_000)]) == (20_000, True)
    assert peak([run(), run(None, None, None, died=True, files="a")], files="a") is None


def test_only_a_run_with_the_same_files_bounds_the_runtime():
    runtimes = Runtimes(unknown_s=1800)
    runtimes.learn(run(exact="old"))
    runtimes.learn(run(runtime_s=500, files="a", exact_files="a1"))
    traits = {"files": "a", "exact_files": "a1"}, {"files": "a", "exact_files": "a2"}, {"former_exact": "old"}
    estimates = [runtimes.estimate(Job("1", signed(**one), 1)) for one in traits]
    assert [(one.expected_s, one.vouched_s is not None) for one in estimates] == [
        (500, True),
        (500, False),
        (100, False),
    ]


def test_the_forecast_gives_the_nearest_run_and_names_a_death():
    policy = Policy(RULES)
    policy.learn(run(workload="near", sketch="aabbccdd"))
    policy.learn(run(workload="far", sketch="aaxxyyzz", died=True))
    assert policy.forecast(signed(sketch="aabbccee"), 1).nearest == "aabbccdd"
    assert policy.forecast(signed(sketch="mmnn"), 1).nearest == ""
    assert policy.forecast(signed(workload="far"), 1).reason.startswith("it ran out of memory")
