"""The node's epilog runs again a job that EaCO has cost its try, and no other."""

import pytest

from eaco_slurm.api.marker import Marker
from eaco_slurm.core.actions import Stay
from eaco_slurm.core.rerun import Cause
from eaco_slurm.sim.slurm.site import NodeSpec, Submission
from eaco_slurm.slurm import apply, epilog
from eaco_slurm.slurm.read.ending import Ending
from tests.cycle.programs import HEAVY, LIGHT, Program

MEMORY, PORT = "torch.OutOfMemoryError: CUDA out of memory.", "OSError: [Errno 98] Address already in use"
HOUR = {"work_s": 3000, "limit_min": 60}


class Log:
    def __init__(self, text=""):
        self.text, self.added = text, []

    def ends(self, since_s, whole):
        return [self.text]

    def append(self, line):
        self.added.append(line)


def end(rig, job, text="", status=0, state=None):
    """Ends the job's try, and runs its epilog. Returns the lines that this added to its log."""
    log = Log(text)
    rig.controller.end(job, state or ("FAILED" if status else "COMPLETED"))
    (record,) = rig.slurm.jobs([job.id])
    epilog.after_try(rig.slurm, record, Ending(state is None, False, status), log, rig.settings, rig.now)
    return log.added


def rerun_of(rig, job):
    return rig.slurm.jobs([job.id])[0].rerun


def pair(make_rig):
    rig = make_rig(2)
    host = rig.start(LIGHT, **HOUR)
    rig.run(200)
    guest = rig.start(LIGHT, **HOUR)
    assert guest.gpus == host.gpus
    return rig, host, guest


@pytest.mark.parametrize("daemon_lives", [True, False])
@pytest.mark.parametrize(
    ("who", "after_s", "text", "status", "cause"),
    [
        ("guest", 900, MEMORY, 0, Cause.MEMORY),
        ("host", 900, MEMORY, 1, Cause.MEMORY),
        ("guest", 10, PORT, 0, Cause.PORT),
        ("guest", 10, "", 1, Cause.TRIAL),
        ("guest", 10, "Traceback (most recent call last):", 0, Cause.TRIAL),
    ],
)
def test_a_job_that_dies_of_its_company_is_rerun_once(make_rig, daemon_lives, who, after_s, text, status, cause):
    rig, host, guest = pair(make_rig)
    job = host if who == "host" else guest
    rig.run(after_s)
    if not daemon_lives:
        rig.kill_daemon()

    (line,) = end(rig, job, text, status)
    rig.run_until(lambda: job.state == "RUNNING", within_s=20 if daemon_lives else 70)

    assert (job.restarts, job.shard_slots, rerun_of(rig, job).cause) == (1, (), cause)
    assert line.startswith("eaco: ")
    assert end(rig, job, text, 1) == []
    assert job.state == "FAILED"


@pytest.mark.parametrize(
    ("who", "after_s", "text", "status", "state"),
    [
        ("guest", 10, "done", 0, None),
        ("guest", 900, "Traceback (most recent call last):", 1, None),
        ("host", 10, "", 1, None),
        ("guest", 10, MEMORY, 0, "CANCELLED"),
        ("guest", 10, MEMORY, 0, "TIMEOUT"),
    ],
)
def test_no_other_job_runs_twice(make_rig, who, after_s, text, status, state):
    rig, host, guest = pair(make_rig)
    job = host if who == "host" else guest
    rig.run(after_s)

    assert (end(rig, job, text, status, state), job.restarts) == ([], 0)


@pytest.mark.parametrize(("gone_s", "restarts"), [(5, 1), (900, 0)])
@pytest.mark.parametrize("how", ["ended", "was restarted"])
def test_company_counts_for_a_while_after_it_has_gone(make_rig, how, gone_s, restarts):
    rig, host, guest = pair(make_rig)
    rig.kill_daemon()
    if how == "ended":
        end(rig, guest)
    else:
        apply.restart(rig.slurm, rig.slurm.jobs([guest.id])[0], int(rig.now))
    rig.run(gone_s)

    end(rig, host, MEMORY, 1)

    assert host.restarts == restarts


@pytest.mark.parametrize(("text", "restarts"), [("", 0), (MEMORY, 1)])
def test_a_script_that_cannot_run_twice_is_rerun_only_for_a_known_cause(make_rig, text, restarts):
    rig, _, guest = pair(make_rig)
    rig.slurm.update(guest.id, {"AdminComment": guest.comment.replace("restartable=True", "once=yes")})

    end(rig, guest, text, 1)

    assert guest.restarts == restarts


def test_a_job_that_forbids_a_requeue_gets_none(make_rig):
    rig = make_rig(2)
    rig.start(HEAVY, **HOUR, plain=True)
    job = rig.start(HEAVY, **HOUR, restartable=False)

    assert (end(rig, job, PORT, 1), job.state) == ([], "FAILED")


@pytest.mark.parametrize(("other_gpus", "node"), [(2, "n2"), (1, "n1")], ids=["a like node", "none"])
def test_a_job_that_has_clashed_is_rerun_on_another_node(make_rig, other_gpus, node):
    rig = make_rig(NodeSpec("n1", 2), NodeSpec("n2", other_gpus))
    rig.start(HEAVY, **HOUR, plain=True, required_nodes="n1")
    job = rig.start(HEAVY, **HOUR)
    assert job.nodes == ["n1"]

    end(rig, job, PORT)
    rig.run_until(lambda: job.state == "RUNNING", within_s=20)

    assert job.nodes == [node]


def test_a_rerun_keeps_its_place_in_the_queue(make_rig):
    rig = make_rig(1, age_weight=1000, max_age_s=3600)
    host = rig.start(LIGHT, 1000, limit_min=60)
    rig.run(200)
    guest = rig.start(LIGHT, 100, limit_min=10)
    later = rig.submit(HEAVY, 100, limit_min=10, plain=True)
    rig.run(50)

    end(rig, guest, MEMORY)
    rig.finish(host, guest, later)

    assert guest.start_at < later.start_at


def asked(make_rig):
    rig = make_rig(1)
    job = rig.start(Program("slow", on_signal="ignores"), **HOUR)
    rig.run(100)
    apply.ask_for_checkpoint(rig.slurm, rig.slurm.jobs([job.id])[0], int(rig.now), "saves_energy")
    return rig, job


@pytest.mark.parametrize(("after_s", "status"), [(5, 0), (5, 1), (5, 138), (400, 0)])
def test_a_job_that_exits_on_its_signal_comes_back(make_rig, after_s, status):
    rig, job = asked(make_rig)
    rig.run(after_s)

    assert end(rig, job, status=status) == ["eaco: this job is restarted: it takes less energy on other GPUs"]
    rig.run_until(lambda: job.state == "RUNNING", within_s=20)

    assert (rerun_of(rig, job), rig.note(job).dies_of_signal) == (None, status == 138)
    assert end(rig, job) == []


def test_a_job_that_ends_long_after_its_signal_has_finished(make_rig):
    rig, job = asked(make_rig)
    rig.run(700)

    assert (end(rig, job), job.state) == ([], "COMPLETED")


@pytest.mark.parametrize("has_epilog", [True, False])
def test_a_job_that_requeues_itself_on_its_signal_comes_back_at_once(make_rig, has_epilog):
    rig, job = asked(make_rig)
    rig.has_epilog, queued_s = has_epilog, rig.note(job).queued_s

    rig.controller.requeue(job)
    rig.run_until(lambda: job.state == "RUNNING", within_s=25)

    assert rig.note(job).queued_s == queued_s


@pytest.mark.parametrize(("limit_min", "last_s"), [(5, 0), (12, 0), (30, 1080), (60, 2760)])
def test_submitit_is_not_asked_once_it_would_count_a_timeout(make_rig, limit_min, last_s):
    rig = make_rig(1)
    marker = Marker("ab", "ab", checkpoint_signal="USR2", submitit=True)
    job = rig.controller.submit(Submission("ann", 1, limit_min=limit_min, marker=marker))
    rig.processes.programs[job.raw_id] = HEAVY, 59 * limit_min
    rig.run_until(lambda: job.state == "RUNNING")

    rig.run_until(lambda: rig.slurm.jobs([job.id])[0].signal_window_s <= 0)

    assert last_s <= rig.now - job.start_at <= last_s + 10
    assert len(rig.did(Stay, job)) == bool(last_s)


def test_a_limit_that_was_stretched_on_whole_gpus_is_taken_back_after_a_requeue(make_rig):
    rig = make_rig(1)
    job = rig.start(HEAVY, **HOUR, plain=True)
    apply.stretch(rig.slurm, rig.slurm.jobs([job.id])[0], 70)
    assert (job.limit_min, rig.slurm.jobs([job.id])[0].own_limit_min) == (70, 60)

    rig.controller.requeue(job)
    rig.run(5)

    assert job.limit_min == 60
