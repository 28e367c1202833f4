"""Runs every check."""

from collections.abc import Callable, Iterator

from eaco_slurm.errors import EacoError
from eaco_slurm.setup.doctor import accounts, order, plugins, rights, scheduler, services
from eaco_slurm.setup.doctor.findings import Finding, failure
from eaco_slurm.setup.doctor.site import Site
from eaco_slurm.slurm.commands import SlurmError

Check = Callable[[Site], Iterator[Finding]]
Results = list[tuple[str, Finding]]

# A check yields what is wrong, and last what to say if nothing is.
CHECKS: dict[str, Check] = {
    "munge": services.credentials,
    "daemon": services.daemon,
    "version": scheduler.version,
    "cons_tres": scheduler.cons_tres,
    "shards": scheduler.shards,
    "partitions": scheduler.partitions,
    "plugins": plugins.lua,
    "scripts": plugins.prologs,
    "confinement": scheduler.confinement,
    "agents": services.agents,
    "gpu_modes": services.gpu_modes,
    "gpu_order": order.gpu_order,
    "rights": rights.users,
    "files": rights.files,
    "release_timer": rights.release_timer,
    "accounting": accounts.accounting,
    "limits": accounts.limits,
    "billing": accounts.billing,
    "extra_constraints": scheduler.extra_constraints,
    "requeue": scheduler.requeue,
    "power_saving": scheduler.power_saving,
}


def run(site: Site) -> Results:
    results: Results = []
    for name, check in CHECKS.items():
        try:
            findings = list(check(site))
        except SlurmError as error:  # every later check would wait for Slurm in vain
            return [*results, ("slurm", failure(str(error), "See that `scontrol ping` works on this host."))]
        except EacoError as error:
            findings = [failure(str(error), "Correct that file, or run this as root.")]
        remarks = [finding for finding in findings if finding.result != "ok"]
        results += [(name, finding) for finding in remarks or findings]
    return results
