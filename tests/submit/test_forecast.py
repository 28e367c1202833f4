"""`--eaco-explain` says what will happen."""

import pytest


def prediction(login, *words, **how):
    done = login.run("--eaco-explain", *words, "job.sh", **how)
    assert (done.returncode, done.stderr) == (0, b"")
    return done.stdout.decode().splitlines()[0].removeprefix("prediction").strip()


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("--exclusive", "will run alone and be measured: it asks for whole nodes"),
        ("--time-min=5 -t 60", "will run alone and be measured: Slurm may choose its time limit"),
        ("-N 1-2", "will run alone and be measured: Slurm may choose its number of nodes"),
        ("--no-requeue", "will start alone, since a job with --no-requeue is never a guest"),
        ("-N 2-2 -C a|b", "can share GPUs, about 4% slower"),
    ],
)
def test_the_scripts_own_options(login, line, words):
    login.script("#SBATCH --gres=gpu:1", f"#SBATCH {line}")
    assert prediction(login).startswith(words)


def test_what_only_the_daemon_knows(login):
    reason = "it can share only with smaller jobs, since two like it need 35295 of a GPU's 32768 MiB"
    login.daemon.answer["forecast"] |= {"code": "memory", "reason": reason, "slowdown": None}
    assert prediction(login) == reason.removeprefix("it ")
    login.daemon.answer["requeues"] = False
    assert "only a job with --requeue is a guest" in prediction(login)
    assert prediction(login, "--requeue") == reason.removeprefix("it ")
    login.daemon.answer["obstacle"] = "sharing is off in its partition"
    assert prediction(login, "-p", "large") == "will run alone and be measured: sharing is off in its partition"
    assert login.daemon.questions[-1].items() >= {"partition": "large", "restartable": False, "until_s": None}.items()
