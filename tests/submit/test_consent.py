"""Which jobs may be restarted."""

import pytest

from eaco_slurm.signature import options
from eaco_slurm.signature.choices import Choices
from eaco_slurm.submit import consent, request


@pytest.mark.parametrize(
    ("words", "header", "environment", "consents"),
    [
        ("", "", {}, False),
        ("--requeue", "#SBATCH --no-requeue", {"SBATCH_NO_REQUEUE": "1"}, True),
        ("", "#SBATCH --no-requeue --requ", {}, True),
        ("--requeue --no-requeue", "#SBATCH --requeue", {}, False),
        ("", "#SBATCH --no-requeue", {"SBATCH_REQUEUE": "1"}, True),
        ("", "#SBATCH --requeue", {"SBATCH_REQUEUE": "0"}, False),
        ("--eaco-restartable", "", {}, True),
        ("", "#EACO --restartable", {}, True),
        ("", "", {"EACO_RESTARTABLE": "yes"}, True),
        ("--requeue --eaco-restartable=no", "#EACO --restartable", {}, False),
        ("--no-requeue", "", {"EACO_RESTARTABLE": "1"}, False),
    ],
)
def test_consent_is_marked_and_no_requeue_is_forced(login, words, header, environment, consents):
    login.script("#SBATCH -G1", header)
    call = login.submit(*words.split(), "job.sh", env=environment)
    assert call.marker.restartable == consents
    assert call.arguments[1:] == [*(word for word in words.split() if "eaco" not in word), "job.sh"]
    assert call.environment == login.environment | environment


def test_a_conflict_with_no_requeue_is_named(login):
    login.script("#SBATCH -G1 --no-requeue", "#EACO --restartable")
    assert "contradicts this job's --no-requeue" in login.refusal("--eaco-restartable", "job.sh")
    (line,) = login.on_terminal("job.sh")
    assert line.endswith("it is never restarted, since --no-requeue overrules --eaco-restartable")


@pytest.mark.parametrize(
    ("words", "said"),
    [
        ("", "only if sharing kills it"),
        ("--requeue", "allowed by --requeue"),
        ("--eaco-checkpoint-signal=USR1", "allowed by its checkpoint signal"),
        ("--eaco-checkpoint-signal=USR1 --no-requeue", "never: --no-requeue overrules its checkpoint signal"),
    ],
)
def test_explain_says_whether_the_job_may_be_restarted(login, words, said):
    assert f"restarts       {said}" in login.run("--eaco-explain", *words.split(), "job.sh").stdout.decode()


@pytest.mark.parametrize(
    ("commands", "once"),
    [
        ("mkdir runs/1; train", ""),
        ("set -e; mkdir -p runs/1; mkdir a || true; ln -sf a b; rm -rf c", ""),
        ("train >>train.log 2>>/dev/null # >> results.csv", ""),
        ("torchrun train.py", ""),
        ("set -euo pipefail\nmkdir runs/1", "yes"),
        ("mkdir a && train", "yes"),
        ("set -o errexit; git clone x", "yes"),
        ('train; echo 1 >> "$OUT/results.csv"', "yes"),
        ("train | tee -a rows.txt", "yes"),
        ("mv queue/1 taken/", "yes"),
        ("mkdir /tmp/$SLURM_JOB_ID || exit 1", "yes"),
        ("torchrun --standalone train.py >>rows", "yes"),
        ("torchrun --master_port=$((29500 + RANDOM)) train.py >>rows", "yes"),
        ("mkdir /tmp/cache || exit 1", "fixed"),
        ("train --cache /dev/shm/$USER >>rows", "fixed"),
        ("torchrun train.py >>rows", "fixed"),
        ("export MASTER_PORT=12345; train >>rows", "fixed"),
        ("train --port 8000 >>rows", "fixed"),
    ],
)
def test_a_script_that_visibly_cannot_run_twice_is_marked_unless_it_consents(commands, once):
    script = f"#!/bin/bash\n{commands}\n".encode()
    asked = request.read(options.parse(["job.sh"]), script, {})
    assert consent.only_once(Choices(), asked, script) == once
    assert consent.only_once(Choices(restartable=True), asked, script) == ""


def test_explain_names_what_cannot_run_twice(login):
    assert login.submit("-G1", "--wrap=train >>rows.csv").marker.once == "yes"
    told = login.run("--eaco-explain", "-G1", "--wrap=train >>rows.csv").stdout.decode()
    assert "avoided, since it appends to 'rows.csv': it shares only where all peaks are sure" in told
