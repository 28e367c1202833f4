"""Runs every check, and words the result."""

import textwrap
from collections.abc import Callable, Iterator
from dataclasses import asdict
from typing import Any

from eaco_slurm.errors import EacoError
from eaco_slurm.report.text import printable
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
HEADINGS = {"ok": "Passed", "skipped": "Not checked here", "warning": "Warnings", "failure": "Failures"}
WIDTH = 100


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


def count(results: Results, result: str) -> int:
    return sum(finding.result == result for _, finding in results)


def to_document(results: Results) -> dict[str, Any]:
    checks = [{"check": name, **asdict(finding)} for name, finding in results]
    return {"failures": count(results, "failure"), "warnings": count(results, "warning"), "checks": checks}


def to_text(results: Results) -> str:
    blocks = []
    for result, heading in HEADINGS.items():
        if lines := [line for name, finding in results if finding.result == result for line in _lines(name, finding)]:
            blocks.append("\n".join([heading, *lines]))
    return "\n\n".join([*blocks, f"Failures: {count(results, 'failure')}. Warnings: {count(results, 'warning')}."])


def _lines(name: str, finding: Finding) -> Iterator[str]:
    indent = " " * (max(map(len, CHECKS)) + 4)
    paragraphs = {f"  {name}".ljust(len(indent)): finding.message, indent: finding.fix and f"Fix: {finding.fix}"}
    for first, words in paragraphs.items():
        wrapper = textwrap.TextWrapper(WIDTH, first, indent, break_long_words=False, break_on_hyphens=False)
        yield from wrapper.wrap(printable(words or ""))
