"""The logs here are made up, in the shape of the frameworks' own."""

import pytest

from eaco_slurm.core.rerun import Cause, Sign, rerun_line
from eaco_slurm.slurm.formats.last_words import sign_in

STEPS = "".join(f"iter {step}: loss 2.{step}\n" for step in range(5))
BAR = "".join(f"\r {step}%|  | {step}/100 [00:0{step}<01:00, 1.00it/s]" for step in range(5))
TRACEBACK = 'Traceback (most recent call last):\n  File "train.py", line 9, in <module>\n    step(1)\n'
MEMORY = TRACEBACK + "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB.\n"
WANDB = "wandb: Run summary:\nwandb: epoch 3\nwandb: loss 0.4\nwandb: step 90\n"
EVALUATION = "".join(f"eval step {step}\n" for step in range(9))
PORT = "DistNetworkError: The server socket has failed to listen. port: 29500, code: -98, name: EADDRINUSE\n"

LOGS = {
    "an echo follows": (STEPS + MEMORY + "training finished at 12:00\n", Sign.MEMORY),
    "on a bar's line": (BAR + MEMORY + "\r 4%|  | 4/100 [00:04<01:00, 1.00it/s]", Sign.MEMORY),
    "wandb follows": (STEPS + MEMORY + WANDB, Sign.MEMORY),
    "an evaluation follows": (MEMORY + EVALUATION, Sign.MEMORY),
    "the next command fails too": (MEMORY + TRACEBACK + "FileNotFoundError: 'model.pt'\n", Sign.MEMORY),
    "JAX": ("XlaRuntimeError: RESOURCE_EXHAUSTED: Out of memory while trying to allocate 9 bytes.", Sign.MEMORY),
    "cuDNN": ("RuntimeError: cuDNN error: CUDNN_STATUS_ALLOC_FAILED", Sign.MEMORY),
    "it trains on": (MEMORY + STEPS, None),
    "its bar goes on": (MEMORY + BAR, None),
    "it says that it goes on": ("CUDA out of memory, retrying with batch 32\ndone\n", None),
    "it fails much later": (MEMORY + STEPS + TRACEBACK + "KeyError: 'lr'\n", Sign.CRASH),
    "an earlier try": (MEMORY + rerun_line(Cause.MEMORY) + "\ndone\n", None),
    "the host's memory": ("slurmstepd: error: Detected 1 oom_kill event. Out Of Memory\n", None),
    "torchrun": (TRACEBACK + PORT, Sign.PORT),
    "a socket": ("OSError: [Errno 98] Address already in use\n", Sign.PORT),
    "mkdir": ("mkdir: cannot create directory \u2018/tmp/work\u2019: File exists\n", Sign.FOLDER),
    "another user's folder": ("PermissionError: [Errno 13] Permission denied: '/dev/shm/cache/x'\n", Sign.FOLDER),
    "a folder at home": ("mkdir: cannot create directory '/home/ann/tmp/x': File exists\n", None),
    "a crash before a pipe": ("slurm_script: line 4:  17 Segmentation fault  python a.py | tee log\n", Sign.CRASH),
    "nothing": ("", None),
}


@pytest.mark.parametrize(("log", "sign"), LOGS.values(), ids=LOGS)
def test_what_a_log_ends_with(log, sign):
    assert sign_in([log]) is sign


def test_the_death_of_one_task_counts_if_the_script_has_failed():
    log = PORT + "srun: error: node2: task 0: Exited with exit code 1\n" + STEPS
    assert (sign_in([log], failed=True), sign_in([log], failed=False)) == (Sign.PORT, None)


def test_the_most_telling_of_several_logs_counts():
    assert sign_in([STEPS, TRACEBACK, MEMORY]) is Sign.MEMORY
