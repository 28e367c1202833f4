"""Where `eaco-sbatch` starts."""

import gc
import sys


def main() -> None:
    gc.disable()  # loading the modules makes no garbage, and soon the process becomes sbatch
    from eaco_slurm.submit import head_start

    begun = head_start.begin(sys.argv[1:])
    from eaco_slurm.submit import command

    command.main(obj=begun)
