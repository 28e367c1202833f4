"""A job that dies of its company is rerun before anybody sees that, and no other job runs twice."""

import os

import pytest

from tests.cluster.harness import train, wait_for

CONF = "/etc/slurm/slurm.conf"
LISTENS = train("alexnet", 3, "--port 29500")
SPIKES = train("resnet18", 6, "--grow-to 20000 --grow-after 3")  # beyond what vgg16 leaves of a GPU


@pytest.fixture
def light(cluster):
    """Options that make a job pass for a light one, each for one use: a pair that has failed is not made again."""

    def tags(count):
        options = [f"--gres=gpu:1 -t 10 --eaco-tag light-{os.urandom(4).hex()}" for _ in range(count)]
        cluster.report(*(cluster.submit(train("alexnet", 6), f"{one} --eaco-exclusive") for one in options))
        return options

    return tags


def start_host(cluster, node, command=None):
    host = cluster.submit(command or train("vgg16", 600), f"-w {node} --gres=gpu:1 -t 30 --requeue")
    cluster.gpus_of(host)
    return host


def ended(cluster, job):
    fields = cluster.wait_state(job, "COMPLETED", "FAILED", "CANCELLED", timeout_s=90)
    return fields["JobState"], int(fields["Restarts"])


def dependants(cluster, job):
    options = "--kill-on-invalid-dep=yes --dependency"
    return [cluster.submit("true", f"{options} {kind}:{job}", sbatch="sbatch") for kind in ("afterok", "afternotok")]


def assert_rerun(cluster, job, why, following=()):
    assert ended(cluster, job) == ("COMPLETED", 1)
    assert not cluster.is_pinned(job)
    (line,) = [line for line in cluster.log(job).splitlines() if line.startswith("eaco:")]
    assert why in line
    assert "finished" in cluster.log(job).partition(line)[2]
    if following:
        assert [ended(cluster, one)[0] for one in following] == ["COMPLETED", "CANCELLED"]
        assert cluster.job(following[0])["StartTime"] >= cluster.job(job)["EndTime"]


@pytest.mark.usefixtures("history")
def test_a_job_that_runs_out_of_memory_in_company(cluster, light):
    piped, caught, in_array, redirected, cancelled, buggy = light(6)

    def behind_a_pipe_and_an_echo(node):
        start_host(cluster, node)
        job = cluster.submit(f"srun {SPIKES} 2>&1 | tee /dev/null; echo ended", f"-w {node} {piped}")
        assert_rerun(cluster, job, "out of memory", dependants(cluster, job))
        assert "out of memory" in cluster.sh(f"eaco explain {job}")

        job = cluster.submit(f"{SPIKES} >> own-$SLURM_JOB_ID.log 2>&1; echo finished", f"-w {node} {redirected}")
        assert_rerun(cluster, job, "out of memory")

    def unless_it_trains_on_or_is_cancelled(node):
        host = start_host(cluster, node)
        job = cluster.submit(f"{SPIKES} || {train('alexnet', 9, '--quiet')}", f"-w {node} {caught}")
        assert ended(cluster, job) == ("COMPLETED", 0)
        assert "out of memory" in cluster.log(job)

        job = cluster.submit(f"{SPIKES}; scancel $SLURM_JOB_ID; sleep 60", f"-w {node} {cancelled}")
        assert cluster.gpus_of(job) == cluster.gpus_of(host)
        assert ended(cluster, job) == ("CANCELLED", 0)

    def as_a_task_of_an_array(node):
        host = start_host(cluster, node)
        array = cluster.submit(f'[ "$SLURM_ARRAY_TASK_ID" = 1 ] || {SPIKES}', f"-w {node} -a 0-1%1 {in_array}")
        assert_rerun(cluster, f"{array}_0", "out of memory", dependants(cluster, array))

        job = cluster.submit(f"{train('alexnet', 25)}; exit 3", f"-w {node} {buggy}")
        assert cluster.gpus_of(job) == cluster.gpus_of(host)
        assert ended(cluster, job) == ("FAILED", 0), "it fails for its own reasons, after its trial"

    cluster.side_by_side(behind_a_pipe_and_an_echo, unless_it_trains_on_or_is_cancelled, as_a_task_of_an_array)


@pytest.mark.usefixtures("history")
def test_a_rerun_needs_no_daemon_and_no_agent(cluster, light):
    (options,) = light(1)
    go = cluster.sh("mktemp -u -p $HOME")
    start_host(cluster, "node1")
    script = f"until [ -e {go} ]; do sleep 0.2; done; {SPIKES}"
    job = cluster.submit(script, f"-w node1 {options}")
    following = dependants(cluster, job)
    cluster.wait_state(job, "RUNNING")
    cluster.stop("daemon", "daemon")
    cluster.stop("agent", "node1")
    cluster.sh(f"touch {go}")

    assert_rerun(cluster, job, "out of memory", following)


@pytest.mark.usefixtures("history")
def test_a_guest_finds_its_folder_taken_or_just_fails(cluster, light):
    folder, silent = light(2)
    mailer = "printf '#!/bin/sh\\necho \"$SLURM_JOB_ID $SLURM_JOB_MAIL_TYPE\" >> /tmp/mails\\n' > /tmp/mailer"
    cluster.admin(
        f"{mailer}; chmod 755 /tmp/mailer; sed -i.own 's,/bin/true,/tmp/mailer,' {CONF}; scontrol reconfigure",
        undo=f"mv {CONF}.own {CONF}; rm -f /tmp/mails; scontrol reconfigure",
        host="controller",
    )
    script = "mkdir /tmp/scratch && {{ {}; rmdir /tmp/scratch; }}; echo ended"
    cluster.undo.callback(cluster.sh, "rm -rf /tmp/scratch", host="node1")
    start_host(cluster, "node1", script.format(train("alexnet", 600)))

    job = cluster.submit(script.format(train("alexnet", 2)), folder)
    assert_rerun(cluster, job, "temporary file or folder")
    assert cluster.job(job)["NodeList"] != "node1"

    job = cluster.submit('[ "$SLURM_RESTART_COUNT" ] && echo finished', f"-w node1 --mail-type=ALL {silent}")
    assert_rerun(cluster, job, "in its trial")
    wait_for(lambda: "Ended" in cluster.admin("cat /tmp/mails", host="controller"), "the last mail")
    mails = cluster.admin("cut -d ' ' -f 2 /tmp/mails", host="controller").split()
    assert sorted(mails) == ["Began", "Began", "Ended", "Failed", "Requeued"]


def test_a_job_on_two_nodes_finds_its_port_taken_on_the_second(cluster):
    start_host(cluster, "node3", train("vgg16", 600, "--port 29500"))
    script = f'if [ "$SLURM_RESTART_COUNT" ]; then echo finished; else srun {LISTENS}; fi'
    job = cluster.submit(script, "-w node[2-3] --gres=gpu:1 -t 10")

    assert_rerun(cluster, job, "port", dependants(cluster, job))


def test_two_pytorch_jobs_meet_on_torchruns_default_port(cluster):
    """Debian's PyTorch lacks libuv, which torchrun itself insists on. So the jobs open the same store directly."""
    opens = "s = torch.distributed.TCPStore('localhost', 29500, 1, True, use_libuv=False)"
    launch = f'/opt/lightning/bin/python -c "import subprocess, sys, torch; {opens}; subprocess.call(sys.argv[1:])"'
    start_host(cluster, "node1", f"{launch} {train('vgg16', 600)}")
    job = cluster.submit(f"{launch} {train('alexnet', 1)} 2>&1 | cat", "--gres=gpu:1 -t 10")

    assert_rerun(cluster, job, "port")
