"""What tells apart the runs of one command. Every submission loads this, so it imports nothing of `core`."""

from typing import NamedTuple

MAX_SKETCH = 200  # letters


class Traits(NamedTuple):
    """Only `eaco-sbatch` sees a job's files and folder. For a plain run those digests are empty."""

    files: str = ""  # of what may change memory or speed in the files that the command names; empty if it names none
    exact_files: str = ""  # the same with what changes the run's length
    context: str = ""  # of its folder and the names of its checkpoints, which seldom matter but may
    uncertain: bool = False  # its files could not be read, or the tasks of its array differ
    former: str = ""  # the workload's digest in histories of release 6e2c59a, if that is another
    former_exact: str = ""  # the command's digest there
    sketch: str = ""  # two letters for each word and file, to tell its owner what differs between runs


def sketch_entries(sketch: str) -> set[str]:
    return {sketch[start : start + 2] for start in range(0, len(sketch), 2)}
