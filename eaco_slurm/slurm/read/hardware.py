"""What only `scontrol show node` tells about nodes. Its output is long, so callers ask seldom."""

import re
from dataclasses import dataclass

from eaco_slurm.slurm import commands

_NUMBERS = re.compile(r" (CPUEfctv|CPUTot|Sockets|MemSpecLimit|ThreadsPerCore|TmpDisk|CurrentWatts)=(\d+)")
_FREE_TEXT = re.compile(r" (?:Reason|Comment|Extra)=")


@dataclass(frozen=True, slots=True)
class Hardware:
    sockets: int = 1
    threads_per_core: int = 1
    tmp_mib: int = 0
    # Slurm gives these two to no job, though sinfo counts them as free.
    reserved_cpus: int = 0  # CoreSpecCount or CpuSpecList
    reserved_ram_mib: int = 0  # MemSpecLimit


@dataclass(frozen=True, slots=True)
class Shown:
    hardware: dict[str, Hardware]
    watts: dict[str, float]  # of the nodes that have a reading


def read() -> Shown:
    shown = Shown({}, {})
    for line in commands.text(commands.run("scontrol", "--all", "--oneliner", "show", "node")).splitlines():
        if not (name := re.match(r"NodeName=(\S+)", line)):
            continue
        numbers = {key: int(value) for key, value in _NUMBERS.findall(_FREE_TEXT.split(line)[0])}
        shown.hardware[name[1]] = _hardware(numbers)
        if watts := numbers.get("CurrentWatts"):
            shown.watts[name[1]] = watts
    return shown


def _hardware(numbers: dict[str, int]) -> Hardware:
    cpus = numbers.get("CPUTot", 0)
    return Hardware(
        sockets=numbers.get("Sockets", 1),
        threads_per_core=numbers.get("ThreadsPerCore") or 1,
        tmp_mib=numbers.get("TmpDisk", 0),
        reserved_cpus=cpus - numbers.get("CPUEfctv", cpus),
        reserved_ram_mib=numbers.get("MemSpecLimit", 0),
    )
