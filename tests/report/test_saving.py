"""Awake nodes and the saving, on two nodes of two GPUs, in the ten hours from START_S."""

import time

import pytest

from eaco_slurm.history.tables import GpuRow, NodeHourRow
from tests.api.rig import KWH, START_S, job_row

HOUR_S, IDLE_W, STATIC_W = 3600, 90, 340 + 90
WINDOW = "--since", "2026-03-02T10:00", "--until", "2026-03-02T20:00"
ALL = range(-1, 11)


def hour_row(node, hour, awake_h=1, busy=False):
    awake_s = awake_h * HOUR_S
    energy = {"gpu_energy_j": (IDLE_W + 200 * busy) * awake_s, "idle_energy_j": IDLE_W * awake_s}
    return NodeHourRow(hour_s=START_S + hour * HOUR_S, node=node, awake_s=awake_s, busy_s=awake_s * busy, **energy)


def node(name, hours, busy=False, counter_j=1.0):
    """A node whose agent was heard in these hours."""
    last_s = START_S + (max(hours) + 1) * HOUR_S
    gpu = GpuRow(uuid=name, node=name, slot=1, time_s=last_s, counter_j=counter_j)
    return [gpu, *(hour_row(name, hour, busy=busy) for hour in hours)]


def filling_node1(jobs, slowdown=1.0):
    """Each has both GPUs, from before the ten hours until after them."""
    return [job_row(str(job), START_S - HOUR_S, 12 * HOUR_S, gpus=2, slowdown=slowdown) for job in range(jobs)]


def hours(daemon, *names):
    nodes = daemon.json("report", "--by", "user", *WINDOW)["nodes"]
    return pytest.approx([nodes[f"{name}_s"] / HOUR_S for name in names])


@pytest.fixture
def pair(daemon):
    """Two jobs share node1 and are 1.25 times slower, so that alone they would have needed 16 node-hours."""
    daemon.write([*filling_node1(2, 1.25), *node("node1", ALL, busy=True)])
    return daemon


def test_a_freed_node_that_slept_is_credited(pair):
    pair.write(node("node2", [-1, 10]))
    assert hours(pair, "busy", "asleep", "baseline", "freed", "credited") == [10, 10, 16, 6, 6]
    nodes = pair.json("report", "--by", "day", *WINDOW)["nodes"]
    assert nodes["saved_energy_j"] == pytest.approx(6 * HOUR_S * STATIC_W)
    assert (nodes["measured_energy_j"], nodes["estimated_energy_j"]) == pytest.approx((2.9 * KWH, 3.4 * KWH))
    for form in ("table", "html"):
        text = pair.eaco("report", "--by", "user", "--format", form, *WINDOW)
        assert "Baseline: the same jobs, each alone on its GPUs" in text
        assert "Estimated saving: 2.58 kWh (29%)" in text


def test_a_freed_node_that_idled_is_not(pair):
    pair.write(node("node2", ALL))
    assert hours(pair, "idle", "freed", "credited") == [10, 6, 0]
    assert "Saving: none is claimed" in pair.eaco("report", "--by", "user", *WINDOW)


def test_idle_time_is_taken_off_first(pair):
    pair.write(node("node2", [-1, 0, 1, 10]))
    assert hours(pair, "idle", "asleep", "credited") == [2, 8, 4]


def test_a_freed_node_that_did_other_work_is_credited(pair):
    pair.write([*node("node2", ALL, busy=True), job_row("9", START_S, 10 * HOUR_S, gpus=2, nodes="node2")])
    assert hours(pair, "busy", "asleep", "baseline", "credited") == [20, 0, 26, 6]


def test_a_silent_node_is_asleep_only_if_slurm_says_so(pair):
    pair.write(node("node2", [-1]))
    assert hours(pair, "silent", "asleep", "credited") == [10, 0, 0]
    pair.show(asleep=["node2"])
    assert hours(pair, "silent", "asleep", "credited") == [0, 10, 6]
    pair.show(nodes=["node1"])
    assert hours(pair, "silent", "asleep") == [0, 0]


def test_an_agent_that_was_only_down_shows_that_its_node_was_awake(pair):
    pair.write([*node("node2", [-1, 10]), hour_row("node2", 10, awake_h=11)])
    assert hours(pair, "idle", "asleep", "credited") == [10, 0, 0]


def test_a_gap_of_gpus_without_counters_proves_nothing(pair):
    pair.write(node("node2", [-1, 10], counter_j=None))
    assert hours(pair, "silent", "asleep", "credited") == [10, 0, 0]


def test_sleep_without_sharing_saves_nothing(daemon):
    daemon.write([*filling_node1(1), *node("node1", ALL, busy=True), *node("node2", [-1, 10])])
    assert hours(daemon, "asleep", "baseline", "freed", "credited") == [10, 10, 0, 0]


def test_a_period_has_its_mean_numbers_of_nodes(pair):
    pair.write(node("node2", [-1, 0, 1, 10]))
    day = pair.json("report", "--by", "day", *WINDOW)["groups"][0]
    assert [day[f"{state}_nodes"] for state in ("busy", "idle", "asleep", "silent")] == pytest.approx([1, 0.2, 0.8, 0])


def test_the_time_before_the_history_began_does_not_count(daemon):
    daemon.write([*node("node1", range(1, 11), busy=True), hour_row("node1", 0, awake_h=0.25, busy=True)])
    report = daemon.json("report", "--by", "day", *WINDOW)
    assert (report["nodes"]["since_s"], report["groups"][0]["busy_nodes"]) == (START_S + 0.75 * HOUR_S, 1)


def test_a_choice_of_jobs_claims_no_saving(pair):
    assert pair.json("report", "--by", "user", "--account", "lab1", *WINDOW)["nodes"] is None


@pytest.mark.parametrize("when", [("--until", "2020-01-01"), ("--since", f"{time.gmtime().tm_year + 2}-01-01")])
def test_a_time_outside_the_history(pair, when):
    assert pair.json("report", "--by", "day", *when)["nodes"] is None
