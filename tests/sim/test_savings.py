"""`eaco simulate --sacct`."""

import json
from itertools import count

import pytest

HEADER = "JobID|User|Account|Submit|Start|ElapsedRaw|State|TimelimitRaw|AllocTRES|JobName"
FIRST_S = 1_772_445_600
IDS = count(1)


def row(start_s=0, length_s=1800, tres="gres/gpu=1", submit_s=None, state="COMPLETED", limit_min=240, name="train"):
    times = FIRST_S + (start_s if submit_s is None else submit_s), FIRST_S + start_s
    return "|".join(map(str, (next(IDS), "ann", "lab", *times, length_s, state, limit_min, tres, name)))


@pytest.fixture
def replay(simulate, tmp_path):
    def run(rows, *options, nodes=None):
        (tmp_path / "dump").write_text("\n".join([HEADER, *rows]))
        if nodes:
            (tmp_path / "nodes").write_text(f"NODELIST GRES\n{nodes}")
        return simulate("--sacct", tmp_path / "dump", *options, *(["--sinfo", tmp_path / "nodes"] if nodes else []))

    return run


@pytest.fixture
def figures(replay):
    return lambda *arguments, **more: json.loads(replay(*arguments, "--json", **more).stdout)


def test_a_replay_gives_a_range_and_says_what_it_assumed(replay, tmp_path):
    rows = [row(300 * n, tres="gres/gpu=4", name=f"model{n % 4}") for n in range(16)]
    answer = json.loads(replay(rows, "--json", "--policy=eaco", "--html", tmp_path / "page.html").stdout)
    heavy, light = answer["policies"]

    assert 0 <= heavy["energy_saved_pct"] < light["energy_saved_pct"] > light["idling_energy_saved_pct"] > 0
    assert answer["range"]["energy_saved_pct"] == [heavy["energy_saved_pct"], light["energy_saved_pct"]]
    page = (tmp_path / "page.html").read_text()
    assert f"would save {heavy['energy_saved_pct']:.1f}% to {light['energy_saved_pct']:.1f}%" in page
    assert "What was assumed" in page and "had to be guessed" in page


def test_jobs_arrive_at_their_submission_and_sharing_shortens_their_wait(figures):
    rows = [row(1800 * n, submit_s=0) for n in range(4)]
    *_, fifo, eaco = figures(rows, "--nodes=1", "--gpus-per-node=1")["policies"]
    assert fifo["mean_wait_s"] == 2700 > eaco["mean_wait_s"]


def test_a_job_that_fills_its_gpu_saves_by_a_lower_clock(figures):
    heavy = figures([row(length_s=7200, tres="gres/gpu=4")], "--policy=eaco")["policies"][0]
    assert heavy["gpu_energy_saved_pct"] > 1 and 0 < heavy["runtime_increase_pct"] <= 10


@pytest.mark.parametrize(
    ("odd", "cause"),
    [
        (row(-365 * 86400, 365 * 86400, state="RUNNING"), "runaway"),
        (row(-90 * 86400, 90 * 86400, state="RUNNING", limit_min="UNLIMITED"), "runaway"),
        (row(-90 * 86400, 90 * 86400, state="CANCELLED"), "runaway"),
        (row(tres="gres/gpu:1g.10gb=1,gres/gpu=1"), "MIG slices"),
        (row(tres="gres/gpu:nvidia_a100_3g.20gb=1"), "MIG slices"),
        (row(tres="cpu=1,gres/shard=2"), "shards"),
        (row(tres="cpu=1"), "no GPU"),
    ],
)
def test_what_cannot_be_replayed_is_left_out_and_counted(odd, cause, figures):
    rows = [row(length_s=600), row(900, 600)]
    answer = figures([odd, *rows])
    [(said, jobs)] = answer["left_out"].items()
    assert (cause in said, jobs, answer["policies"]) == (True, 1, figures(rows)["policies"])
    assert f"Left out: 1 job that {said}." in answer["assumed"]


def test_a_job_that_stands_twice_counts_once(figures):
    twice = row(length_s=600)
    assert figures([twice, twice])["policies"] == figures([twice])["policies"]


def test_a_dump_with_nothing_to_replay_says_why(replay):
    assert "none of its 1 jobs ran on a GPU" in replay([row(tres="cpu=1")]).stderr
    assert "1 job that ran on MIG slices" in replay([row(tres="gres/gpu:1g.5gb=1")]).stderr


def test_each_model_gets_nodes_of_its_own_and_a_guess_is_said_by_the_headline(replay):
    rows = [row(length_s=60, tres="gres/gpu:t4=2"), row(length_s=60, tres="gres/gpu:v100=16,node=1")]
    guessed, listed = replay(rows).stdout, replay(rows, nodes="t[1-3] gpu:t4:2\nv1 gpu:v100:16").stdout
    assert "on 1 node of 4 t4, 1 node of 16 v100." in guessed
    assert "had to be guessed" in guessed.partition("EaCO would save")[2].partition("\n\n")[0]
    assert "on 3 nodes of 2 t4, 1 node of 16 v100." in listed and "guessed" not in listed


@pytest.mark.parametrize("policy", ["fifo", "gandiva", "eaco-clocks"])
def test_a_job_waits_for_its_own_model_while_another_is_free(policy, figures):
    rows = [row(60 * n, 60, "gres/gpu:t4=1", submit_s=0) for n in range(2)] + [row(tres="gres/gpu:h100=1")]
    answer = figures(rows, "--policy", policy, nodes="v1 gpu:v100:8\nt1 gpu:t4:1")
    assert answer["policies"][0]["mean_wait_s"] == 30
    assert answer["left_out"] == {"had more GPUs than the given nodes have of their model": 1}


@pytest.mark.parametrize("tres", ["gres/gpu=100000000", "gres/gpu=8,node=100000000,gres/gpu=1" + "0" * 400])
def test_an_immense_job_is_refused_at_a_stated_limit(tres, replay):
    done = replay([row(), row(tres=tres)])
    assert done.exit_code == 1 and "a replay takes at most 20,000" in done.stderr


def test_a_long_dump_is_sampled_and_scaled_up(figures):
    rows = [row(97 * n, 300 + 211 * n % 900, f"gres/gpu={1 + n % 3}", name=f"m{n % 7}x") for n in range(1500)]
    whole, sampled = (figures(rows, "--policy=fifo", f"--sample={jobs}") for jobs in (2000, 300))

    assert (whole["simulated"], whole["replayed"], sampled["replayed"]) == (1500, 1500, 1500)
    assert sampled["simulated"] <= 300
    assert any("Only a sample" in line for line in sampled["assumed"])
    for key in "energy_kwh", "gpu_energy_kwh":
        assert sampled["policies"][0][key] == pytest.approx(whole["policies"][0][key], rel=0.1)


def test_a_large_cluster_is_replayed_in_slices(figures):
    rows = [row(n % 100, 3600, "gres/gpu=8", name=f"m{n}x") for n in range(400)]
    answer = figures(rows, "--policy=fifo", "--sample=600")
    assert any("on a slice of about" in line for line in answer["assumed"])
    assert answer["simulated"] < 400
    assert answer["policies"][0]["awake_node_hours"] == pytest.approx(400, rel=0.1)


def test_the_cases_of_faulty_dumps(shared, simulate):
    def answer(name):
        return json.loads(simulate("--sacct", shared / "cases/sacct" / name, "--json", "--policy=fifo").stdout)

    assert answer("runaway.txt")["policies"] == answer("runaway-without.txt")["policies"]
    assert answer("end-before-start.txt")["policies"] == answer("good.txt")["policies"]
    assert [answer(name)["replayed"] for name in ("newline-in-name.txt", "banner.json")] == [4, 1]
    assert "runaway" in simulate("--sacct", shared / "sacct-samples/sarc_sacct_23_11_5.json").stderr
