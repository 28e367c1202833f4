import signal

import pytest

from tests.emulator.rig import until


def training(emulator, *arguments, **options):
    process = emulator.train(*arguments, **options)
    process.stderr.read(1)  # the bar starts once it has its memory
    return process


def test_it_names_its_gpus_and_draws_a_bar(emulator):
    output, bar = emulator.train("alexnet", "--seed", 3, gpus="3,1", seconds=0.1).communicate()
    uuids = ",".join(emulator.gpu(minor)["uuid"] for minor in (3, 1))
    assert output.splitlines() == [f"training alexnet on {uuids}", "finished 0.1 s of work"]
    assert "100/100 [" in bar


def test_quiet(emulator):
    process = emulator.train("alexnet", "--quiet", seconds=0.01)
    assert (process.communicate()[1], process.returncode) == ("", 0)


@pytest.mark.parametrize(("gpus", "cause"), [("", "no CUDA GPUs are available"), ("4", "invalid device ordinal")])
def test_it_needs_a_gpu(emulator, gpus, cause):
    process = emulator.train("alexnet", gpus=gpus)
    assert cause in process.communicate()[1]
    assert process.returncode == 1


def test_company_that_is_stopped_or_killed_slows_nobody(emulator):
    host, guest = training(emulator, "resnet50"), training(emulator, "alexnet")
    assert emulator.speeds() == {host.pid: 0.966, guest.pid: 0.966}
    guest.send_signal(signal.SIGSTOP)
    until(lambda: emulator.speeds() == {host.pid: 1, guest.pid: 0})
    assert [process["memory_mib"] for process in emulator.gpu()["processes"]] == [14392, 1380]
    guest.send_signal(signal.SIGCONT)
    until(lambda: emulator.speeds() == {host.pid: 0.966, guest.pid: 0.966})
    guest.kill()
    until(lambda: emulator.speeds() == {host.pid: 1})


def test_a_job_turns_bad(emulator):
    host, guest = emulator.train("resnet50"), emulator.train("alexnet", TRAIN_TURN_BAD_AFTER="0.1")
    assert until(lambda: emulator.speeds() == {host.pid: 0.6, guest.pid: 0.95})


def test_whoever_overfills_a_gpu_dies(emulator):
    host = training(emulator, "vgg16")
    late = emulator.train("vgg16")
    growing = emulator.train("alexnet", "--grow-to", 20000, "--grow-after", 0.1, "--grow-over", 0.3)
    for process in (growing, late):
        assert "CUDA out of memory" in process.communicate()[1]
        assert process.returncode == 1
    assert emulator.speeds() == {host.pid: 1}


def test_it_resumes_from_its_checkpoint(emulator, tmp_path):
    checkpoint, progress = tmp_path / "checkpoint", tmp_path / "progress"
    first = training(emulator, "alexnet", "--checkpoint", checkpoint, EACO_PROGRESS_FILE=str(progress))
    first.send_signal(signal.SIGUSR1)
    until(lambda: progress.exists() and progress.read_text() == "checkpoint\n")
    assert float(checkpoint.read_text()) > 0
    checkpoint.write_text("599.9")
    output, bar = emulator.train("alexnet", "--checkpoint", checkpoint).communicate()
    assert f"resumed from {checkpoint} at 599.9 s" in output
    assert "599900/600000" in bar


def test_it_can_ignore_the_signal(emulator, tmp_path):
    process = training(emulator, "alexnet", "--checkpoint", tmp_path / "checkpoint", "--ignore-signal", seconds=0.4)
    process.send_signal(signal.SIGUSR1)
    assert process.wait() == 0
    assert not (tmp_path / "checkpoint").exists()
