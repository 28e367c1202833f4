"""Runs a policy, by its name, on a scenario."""

from collections.abc import Callable
from dataclasses import replace

from eaco_slurm.core.policy import Policy
from eaco_slurm.core.rules import Rules
from eaco_slurm.sim.baselines import Fifo, FifoPacked, Gandiva
from eaco_slurm.sim.loop import RESTART_S, TICK_S, WARMUP_S, Scheduler, Simulation
from eaco_slurm.sim.results import Result, figures_of
from eaco_slurm.sim.scenario import Scenario

POLICIES: dict[str, Callable[[Rules], Scheduler]] = {
    "fifo": lambda rules: Fifo(),
    "fifo-packed": FifoPacked,
    "gandiva": Gandiva,
    "eaco": Policy,
}
REFERENCE = "fifo"


def run(
    scenario: Scenario,
    policy: str,
    rules: Rules | None = None,
    seed: int = 0,
    on_finish: Callable[[], None] = lambda: None,
) -> Result:
    """`on_finish` is called for each job that ends."""
    rules = _simulated(rules or Rules())
    simulation = Simulation(scenario, POLICIES[policy](rules), seed, readings=policy != "fifo")
    simulation.run(on_finish)
    figures = figures_of(simulation.world, simulation.lives, rules.grace_s)
    return Result(policy, figures, simulation.samples, simulation.world.stretches)


def _simulated(rules: Rules) -> Rules:
    """A site's thresholds, with the times of the simulated cluster in place of its own."""
    usual = Rules()
    return replace(
        rules,
        reading_s=TICK_S,
        warmup_s=WARMUP_S,
        restart_s=RESTART_S,
        trial_s=usual.trial_s,
        grace_s=usual.grace_s,
        max_pause_s=usual.max_pause_s,
    )
