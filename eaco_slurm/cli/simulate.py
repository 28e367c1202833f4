"""`eaco simulate`: compares the policies on a scenario, or on a site's own accounting dump."""

import json
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Literal, TextIO

import click

from eaco_slurm import settings
from eaco_slurm.errors import EacoError
from eaco_slurm.settings import Settings
from eaco_slurm.sim import summary
from eaco_slurm.sim.folder import DEFAULT, read_scenario
from eaco_slurm.sim.page import page
from eaco_slurm.sim.replay import assumptions, replay, replayable, scenarios_of
from eaco_slurm.sim.results import Result, write_schedule
from eaco_slurm.sim.run import ONE_LEVER, POLICIES, REFERENCE, run
from eaco_slurm.sim.scenario import Scenario
from eaco_slurm.slurm.formats.dumps import read_dump

PATH = click.Path(path_type=Path)


@click.command()
@click.argument("scenario_dir", type=PATH, required=False)
@click.option(
    "--policy",
    "policies",
    type=click.Choice([*POLICIES, *ONE_LEVER], case_sensitive=False),
    multiple=True,
    help="A policy to run; repeat it for several. eaco-sharing and eaco-clocks use one lever each.  "
    "[default: all but these two; with --sacct, fifo and eaco]",
)
@click.option("--schedule", type=PATH, metavar="OUT.csv", help="Write the schedule of eaco, or of the only policy.")
@click.option("--html", type=PATH, metavar="FILE", help="Draw energy, runtime and awake nodes over time.")
@click.option("--seed", type=int, default=0, show_default=True, help="Seeds the noise on the readings.")
@click.option("--json", "as_json", is_flag=True, help="Print the figures as JSON.")
@click.option("--sacct", type=PATH, metavar="FILE", help="Replay a dump of sacct --parsable2 or sacct --json.")
@click.option("--fields", metavar="A,B,...", help="The columns of a dump that has no header, as given to sacct -o.")
@click.option(
    "--gpus-per-node",
    type=click.IntRange(1, 64),
    help="The size of the dump's nodes.  [default: the most that any job had on one]",
)
def simulate(
    scenario_dir: Path | None,
    policies: tuple[str, ...],
    schedule: Path | None,
    html: Path | None,
    seed: int,
    as_json: bool,
    sacct: Path | None,
    fields: str | None,
    gpus_per_node: int | None,
) -> None:
    """Simulate a cluster under EaCO and the baselines. Needs neither Slurm nor GPUs.

    SCENARIO_DIR holds cluster.toml, jobs.csv, workloads.csv and sets.csv, and curves.csv for clocks. Without it, 600
    jobs of the paper's four workloads run on 64 nodes.

    \b
    Examples:
      eaco simulate --html page.html
      eaco simulate my-scenario --policy eaco --schedule out.csv
      eaco simulate --sacct dump.txt
    """
    chosen = list(dict.fromkeys(policies))
    if sacct:
        if scenario_dir or schedule:
            raise click.UsageError("--sacct goes with neither SCENARIO_DIR nor --schedule.")
        _check_writable(html)
        _replay(sacct, fields, gpus_per_node, chosen or [REFERENCE, "eaco"], seed, html, as_json)
        return
    if fields or gpus_per_node:
        raise click.UsageError("--fields and --gpus-per-node describe a dump, so they need --sacct.")
    if schedule and len(chosen) > 1 and "eaco" not in chosen:
        raise click.UsageError("--schedule writes one policy's schedule; name only one, or include eaco.")
    scenario = read_scenario(scenario_dir or DEFAULT)
    _check_writable(schedule, html)
    _compare(scenario, chosen or list(POLICIES), seed, schedule, html, as_json)


def _compare(
    scenario: Scenario, policies: list[str], seed: int, schedule: Path | None, html: Path | None, as_json: bool
) -> None:
    results = {result.policy: result for result in _run_all(policies, settings.load(), seed, scenario)}
    shown = [results[policy] for policy in policies]
    if schedule:
        with _writing(schedule) as file:
            write_schedule(results.get("eaco", shown[0]).stretches, file)
    if html:
        with _writing(html) as file:
            file.write(page(scenario.name, shown, results[REFERENCE]))
    rows = [summary.row_of(result, results[REFERENCE]) for result in shown]
    if as_json:
        click.echo(json.dumps({"scenario": scenario.name, "jobs": len(scenario.jobs), "seed": seed, "policies": rows}))
        return
    cluster = scenario.cluster
    size = f"{len(scenario.jobs):,} jobs on {cluster.nodes} nodes of {cluster.gpus_per_node} GPUs"
    click.echo(f"{scenario.name}, simulated: {size}. Savings are against {REFERENCE}; a sleeping node draws nothing.\n")
    click.echo(summary.table(rows, summary.POLICY_COLUMNS))


def _replay(
    dump: Path, fields: str | None, gpus: int | None, policies: list[str], seed: int, html: Path | None, as_json: bool
) -> None:
    site, jobs = settings.load(), read_dump(dump, fields)
    scenarios = scenarios_of(jobs, str(dump), site, gpus)
    replays = replay(scenarios, partial(_run_all, policies, site, seed))
    references = {one.mix: one for one in replays if one.result.policy == REFERENCE}
    shown = [one for one in replays if one.result.policy in policies]
    if html:
        with _writing(html) as file:
            light = [one.result for one in shown if one.mix == "light"]
            file.write(page(f"{dump.name}, light mix, nodes that sleep", light, references["light"].result))
    rows = [summary.replay_row(one, references[one.mix]) for one in shown]
    assumed, ran = assumptions(scenarios["light"], site), len(replayable(jobs))
    if as_json:
        click.echo(json.dumps({"jobs": len(jobs), "replayed": ran, "seed": seed, "assumed": assumed, "policies": rows}))
        return
    click.echo(f"Simulated: the {ran:,} of the dump's {len(jobs):,} jobs that ran on GPUs.\n")
    click.echo(summary.table(rows, summary.REPLAY_COLUMNS))
    if "eaco" in policies:
        sleeping, idling = (summary.saving_range(rows, "eaco", f"{kind}energy_saved_pct") for kind in ("", "idling_"))
        click.echo(f"\nEaCO would save {sleeping} if empty nodes sleep, and {idling} if they idle.")
    click.echo("\nA dump does not say how jobs use their GPUs. Assumed:\n" + "\n".join(f"- {line}" for line in assumed))


def _run_all(policies: Sequence[str], site: Settings, seed: int, scenario: Scenario) -> list[Result]:
    results = []
    for policy in dict.fromkeys((REFERENCE, *policies)):
        jobs, label = len(scenario.jobs), f"simulating {policy:<12}"
        with click.progressbar(length=jobs, label=label, file=sys.stderr, update_min_steps=jobs // 200 + 1) as bar:
            results.append(run(scenario, policy, site.policy, seed, partial(bar.update, 1), site.clocks))
            bar.update(jobs)
    return results


def _check_writable(*paths: Path | None) -> None:
    """Fail before a long run, not after it."""
    for path in filter(None, paths):
        with _writing(path, "a"):
            pass


@contextmanager
def _writing(path: Path, mode: Literal["w", "a"] = "w") -> Iterator[TextIO]:
    try:
        with path.open(mode, encoding="utf-8", newline="") as file:
            yield file
    except OSError as error:
        raise EacoError(f"cannot write {path}: {error.strerror}") from error
