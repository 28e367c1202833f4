"""Runs a policy, by its name, on a scenario."""

from collections.abc import Callable
from dataclasses import replace

from eaco_slurm.core.policy import Policy
from eaco_slurm.core.rules import Rules
from eaco_slurm.settings import Energy, Settings
from eaco_slurm.sim import loop
from eaco_slurm.sim.baselines import FifoPacked, Gandiva
from eaco_slurm.sim.results import Result, figures_of
from eaco_slurm.sim.scenario import Cluster, Scenario
from eaco_slurm.sim.sensor import TICK_S, WARMUP_S
from eaco_slurm.sim.submissions import RESTART_S, setup_of

POLICIES: dict[str, Callable[[Rules], loop.Policy | None]] = {
    "fifo": lambda rules: None,  # Slurm alone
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
    cluster = scenario.cluster
    rules = _simulated(rules or Rules(), cluster)
    settings = Settings(policy=rules, energy=Energy(cluster.node_base_w, cluster.gpu_idle_w))
    # The packing baselines stretch no limits, and are not held to them.
    setup = setup_of(cluster, enforces_time_limits=policy in (REFERENCE, "eaco"))
    simulation = loop.Simulation(scenario, setup, settings, POLICIES[policy](rules), seed)
    simulation.run(on_finish)
    figures = figures_of(simulation.world, simulation.lives, rules.grace_s)
    return Result(policy, figures, simulation.samples, simulation.world.stretches)


def _simulated(rules: Rules, cluster: Cluster) -> Rules:
    """A site's thresholds, with the budget and the times of the simulated cluster in place of its own."""
    usual = Rules()
    return replace(
        rules,
        max_slowdown=cluster.max_slowdown,
        reading_s=TICK_S,
        warmup_s=WARMUP_S,
        restart_s=RESTART_S,
        trial_s=usual.trial_s,
        grace_s=usual.grace_s,
        max_pause_s=usual.max_pause_s,
    )
