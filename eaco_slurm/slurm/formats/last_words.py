"""What the end of a job's log says that it died of. A script's exit status is often that of a `tee` or an `echo`."""

import re
from collections import defaultdict
from collections.abc import Iterable

from eaco_slurm.core.rerun import OWN_LINE, Sign

MAX_LINE = 2000
STEPS = 3  # lines of one counter, which show that the job has trained on

_LOCAL_PATH = r"(?<![\w.~-])(?:/var/tmp|/tmp|/dev/shm)/"
_IN_THE_WAY = r"File exists|already exists|Permission denied|not permitted|No such file|not empty|[Ll]ock|busy"
_SIGNS = {
    # PyTorch's allocator, CUDA and its libraries, JAX, TensorFlow, CuPy.
    Sign.MEMORY: re.compile(
        r"(?i)cuda.{0,24}out.of.memory|cudaErrorMemoryAllocation|_STATUS_ALLOC_FAILED"
        r"|RESOURCE_EXHAUSTED: Out of memory|by allocator GPU_|cupy\S*OutOfMemoryError"
    ),
    Sign.PORT: re.compile(r"(?i)address (?:is )?already in use|EADDRINUSE|port \d+ is (?:already )?in use"),
    Sign.FOLDER: re.compile(rf"^(?=.*{_LOCAL_PATH})(?=.*(?:{_IN_THE_WAY}))"),
    Sign.CRASH: re.compile(
        r"Traceback \(most recent call last\)|CUDA error|NCCL error|terminate called|srun: error: .*task"
        r"|line \d+: +\d+ (?:Killed|Aborted|Segmentation fault|Bus error)|^(?:Killed|Aborted|Segmentation fault)\b"
    ),
}
_BETWEEN_TRIES = re.compile(rf"{OWN_LINE}.*|\*\*\* JOB \S+ ON \S+ CANCELLED AT ")
_TASK_DIED = re.compile(r"srun: error: .*task")
_HANDLED = re.compile(r"(?i)\bwarn(?:ing)?\b|Warning:|\b(?:retrying|skipping|trying again|falling back)\b")
_TRAINING = re.compile(r"(?i)it/s|s/it|s/step|(?<![a-z])(?:step|iter|iteration|epoch|batch|loss)(?![a-z])\W{0,4}\d")
_AFTERMATH = re.compile(r"(?i)^wandb:|^\s*File \"|(?<![a-z])(?:eval|val|test|predict|upload|download|sav|sync)")
_NUMBER = re.compile(r"\d+")
_WORD = re.compile(r"[A-Za-z]+")


def sign_in(logs: Iterable[str], failed: bool = False) -> Sign | None:
    """The most telling error at the end of any of a job's logs. `failed` is by the exit status of its script."""
    tries = [_BETWEEN_TRIES.split(log)[-1] for log in logs]
    if failed:  # srun lets the other tasks train on when one has died
        tries += [log[: found.start()] for log in tries if (found := _TASK_DIED.search(log))]
    found_signs = {sign for log in tries for sign in _last_signs(log)}
    return next((sign for sign in Sign if sign in found_signs), None)


def _last_signs(log: str) -> set[Sign]:
    """The errors after which the job did not train on."""
    found: set[Sign] = set()
    counters: dict[tuple[str, ...], set[tuple[str, ...]]] = defaultdict(set)
    for whole_line in reversed(log.splitlines()):
        line = whole_line[:MAX_LINE]
        if signs := {sign for sign, pattern in _SIGNS.items() if pattern.search(line)}:
            if not _HANDLED.search(line):
                found |= signs
        elif _TRAINING.search(line) and not _AFTERMATH.search(line):
            values = counters[tuple(_WORD.findall(line)[:1])]
            values.add(tuple(_NUMBER.findall(line)))
            if len(values) == STEPS:
                break
    return found
