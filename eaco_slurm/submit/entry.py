"""Where `eaco-sbatch` starts."""

import gc


def main() -> None:
    gc.disable()  # loading the modules makes no garbage, and soon the process becomes sbatch
    from eaco_slurm.submit import command

    command.main()
