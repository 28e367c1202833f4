"""The `eaco` group. A subcommand's module loads only when it is called, since some need pandas or SQLAlchemy."""

from importlib import import_module
from typing import Any

import click

from eaco_slurm.errors import EacoError

COMMANDS = (
    *("agent", "assess", "cap", "configure", "daemon", "doctor", "explain", "history", "hook", "pause", "profile"),
    *("release", "report", "resume", "simulate", "status"),
)


class Eaco(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        command: click.Command = getattr(import_module(f"eaco_slurm.cli.{cmd_name}"), cmd_name)
        return command

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except EacoError as error:
            raise click.ClickException(str(error)) from error


@click.group(cls=Eaco, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="eaco-slurm")
def main() -> None:
    """Save energy by letting training jobs share GPUs, and by lowering their clocks.

    Submit jobs with eaco-sbatch. Settings come from $EACO_CONFIG, else /etc/eaco/eaco.toml.
    """
