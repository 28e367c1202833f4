"""Runs a policy, by its name, on a scenario."""

from collections.abc import Callable
from dataclasses import replace

from eaco_slurm.core.policy import Policy
from eaco_slurm.core.rules import ClockRules, Rules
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
SHARING_ALONE, CLOCKS_ALONE = "eaco-sharing", "eaco-clocks"  # the second is on a Slurm without shards
ONE_LEVER = SHARING_ALONE, CLOCKS_ALONE


def run(
    scenario: Scenario,
    policy: str,
    rules: Rules | None = None,
    seed: int = 0,
    on_finish: Callable[[], None] = lambda: None,
    clocks: ClockRules | None = None,
) -> Result:
    """`on_finish` is called for each job that ends. Clocks are on if the scenario has curves."""
    cluster = scenario.cluster
    rules = _simulated(rules or Rules(), cluster)
    is_eaco = policy in ("eaco", *ONE_LEVER)
    is_tuned = is_eaco and bool(scenario.curves) and policy != SHARING_ALONE
    clocks = ClockRules(enabled=is_tuned, queue_slowdown=(clocks or ClockRules()).queue_slowdown)
    settings = Settings(policy=rules, clocks=clocks, energy=Energy(cluster.node_base_w, cluster.gpu_idle_w))
    # The packing baselines stretch no limits, and are not held to them.
    setup = setup_of(cluster, enforces_time_limits=is_eaco or policy == REFERENCE, has_shards=policy != CLOCKS_ALONE)
    if is_eaco:
        eaco = Policy(rules, clocks=clocks)
        simulation = loop.Simulation(scenario, setup, settings, eaco, seed, eaco.tuner if is_tuned else None)
    else:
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
