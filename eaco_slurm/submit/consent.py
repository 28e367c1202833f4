"""Whether a job's owner agrees to restarts. EaCO never adds `--requeue`, which would let Slurm restart the job too."""

from eaco_slurm.errors import EacoError
from eaco_slurm.signature import choices
from eaco_slurm.signature.options import CommandLine
from eaco_slurm.submit import once
from eaco_slurm.submit.request import Request


def is_given(chosen: choices.Choices, asked: Request) -> bool:
    """By `--eaco-restartable` or `--requeue`. The marker carries a checkpoint signal by itself."""
    if asked.requeue is False:
        return False
    return bool(asked.requeue) if chosen.restartable is None else chosen.restartable


def only_once(chosen: choices.Choices, asked: Request, script: bytes) -> str:
    """The marker's `once`. Consent is the owner's word that the script can run twice."""
    if is_given(chosen, asked) or chosen.checkpoint_signal or not once.obstacle(script):
        return ""
    return "fixed" if once.needs_node_to_itself(script) else "yes"


def refuse_contradiction(line: CommandLine, asked: Request) -> None:
    """Only on the command line: a variable also reaches the jobs of tools that always say `--no-requeue`."""
    if asked.requeue is False and choices.on_command_line(line).get("restartable"):
        raise EacoError("--eaco-restartable contradicts this job's --no-requeue; drop one of them, or add --requeue")


def overruled(chosen: choices.Choices, asked: Request) -> str:
    """Says which consent has no effect, if there is one."""
    if asked.requeue is not False:
        return ""
    if chosen.checkpoint_signal:
        return "--no-requeue overrules its checkpoint signal"
    return "--no-requeue overrules --eaco-restartable" if chosen.restartable else ""


def explanation(chosen: choices.Choices, asked: Request, script: bytes, *, is_presumed: bool) -> str:
    """`is_presumed` is the site's `restart_without_consent`."""
    if asked.requeue is False:
        return f"never: {overruled(chosen, asked) or 'it has --no-requeue'}"
    if chosen.checkpoint_signal:
        return "allowed by its checkpoint signal"
    if is_given(chosen, asked):
        return "allowed by --eaco-restartable" if chosen.restartable else "allowed by --requeue"
    if is_presumed:
        return "allowed by the cluster's settings; --no-requeue forbids them"
    if kind := only_once(chosen, asked, script):
        shares = "joins no other job" if kind == "fixed" else "shares only where all peaks are sure"
        return f"avoided, since {once.obstacle(script)}: it {shares}; --eaco-restartable lifts that"
    return "only if sharing kills it or is about to; with --eaco-restartable it would share more often"
