"""Finds the limits on a GPU type that has been split, and writes the commands that copy them to its `model` gres."""

import re
import shlex
from collections.abc import Iterator

from eaco_slurm.slurm import commands
from eaco_slurm.slurm.formats import model_gres

_OF_ASSOCIATIONS = ("GrpTRES", "GrpTRESMins", "GrpTRESRunMins", "MaxTRESPerJob", "MaxTRESPerNode", "MaxTRESMinsPerJob")
_OF_QOS = (*_OF_ASSOCIATIONS, "MaxTRESPerUser", "MaxTRESPerAccount", "MinTRESPerJob")


def missing_copies(cluster: str, model: str) -> Iterator[str]:
    for holder, limits in _holders(cluster):
        for name, listing in limits.items():
            most = _amount(listing, f"gres/gpu:{model}")
            if most and not _amount(listing, model_gres.tres(model)):
                yield shlex.join(
                    ["sacctmgr", "-i", "modify", *holder, "set", f"{name}={model_gres.tres(model)}={most}"]
                )


def _holders(cluster: str) -> Iterator[tuple[list[str], dict[str, str]]]:
    """From the database, since slurmctld shows inherited limits as own ones, and those by user only once they bind."""
    for name, *values in _show("qos", ("Name", *_OF_QOS)):
        yield ["qos", name], dict(zip(_OF_QOS, values, strict=False))
    fields = ("Account", "User", "Partition", *_OF_ASSOCIATIONS)
    for account, user, partition, *values in _show("assoc", fields, f"cluster={cluster}", "woplimits"):
        holder = ["user", user, f"account={account}", f"partition={partition}"] if user else ["account", account]
        yield [*holder, f"cluster={cluster}"], dict(zip(_OF_ASSOCIATIONS, values, strict=False))


def _show(what: str, fields: tuple[str, ...], *filters: str) -> list[list[str]]:
    shown = commands.run("sacctmgr", "--noheader", "--parsable2", "show", what, *filters, f"format={','.join(fields)}")
    return [line.split("|") for line in commands.text(shown).splitlines()]


def _amount(listing: str, resource: str) -> str | None:
    found = re.search(rf"(?i)(?:^|,){re.escape(resource)}=(\d\w*)", listing)
    return found[1] if found else None
