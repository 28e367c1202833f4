"""Every policy on each scenario, and what each addition to the paper's method contributes.

usage: policies.py SCENARIO_DIR...
"""

import sys
from pathlib import Path

from eaco_slurm.core.rules import Rules
from eaco_slurm.sim.folder import read_scenario
from eaco_slurm.sim.run import REFERENCE, run
from eaco_slurm.sim.summary import POLICY_COLUMNS, row_of, table

STEPS = {
    "fifo-packed": ("fifo-packed", Rules()),
    "gandiva": ("gandiva", Rules()),
    "the paper's method": ("eaco", Rules(placement="busiest", align_ends=False, moves=False, overdraft=1)),
    "+ marginal energy": ("eaco", Rules(align_ends=False, moves=False, overdraft=1)),
    "+ ends together": ("eaco", Rules(moves=False, overdraft=1)),
    "+ moves": ("eaco", Rules(overdraft=1)),
    "+ banked slack = eaco": ("eaco", Rules()),
}


def main() -> None:
    for folder in sys.argv[1:]:
        scenario = read_scenario(Path(folder))
        reference = run(scenario, REFERENCE)
        rows = [row_of(reference, reference)]
        rows += [row_of(run(scenario, *step), reference) | {"policy": name} for name, step in STEPS.items()]
        print(f"{scenario.name}\n{table(rows, POLICY_COLUMNS)}\n", flush=True)


if __name__ == "__main__":
    main()
