"""Slurm's nodes, partitions, reservations and configuration."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import lru_cache

from eaco_slurm.core.model import Site
from eaco_slurm.slurm import commands
from eaco_slurm.slurm.formats import gres
from eaco_slurm.slurm.formats.hostlists import hosts

OLDEST_SLURM = (23, 11, 5)  # before it, Slurm can give a shared GPU to an exclusive job
_UNUSABLE = re.compile(r"down(?<!powered_down)|drain|fail|future|invalid|not_responding|reboot|unknown")


@dataclass(frozen=True, slots=True)
class GpuNode:
    name: str
    gpu_count: int
    model: str
    shards: int  # on each GPU; 0 unless every GPU has its own type, which pinning needs
    taken: frozenset[int]  # slots that a job has whole
    usable: bool
    awake: bool
    free_cpus: int
    ram_mib: int
    free_ram_mib: int
    features: frozenset[str]


@dataclass(frozen=True, slots=True)
class PerGpu:
    """DefCpuPerGPU and DefMemPerGPU; 0 is unset."""

    cpus: int = 0
    memory_mib: int = 0


@dataclass(frozen=True, slots=True)
class Partition:
    name: str
    nodes: frozenset[str]
    is_up: bool
    tier: int
    max_time_min: int | None
    qos: str
    exclusive: bool
    per_gpu: PerGpu


@dataclass(frozen=True, slots=True)
class Reservation:
    name: str
    nodes: frozenset[str]
    start_s: int
    end_s: int


@dataclass(frozen=True, slots=True)
class Config:
    version: tuple[int, ...]
    per_gpu: PerGpu
    has_accounting: bool
    truncates_logs: bool
    takes_markers: bool  # whether sbatch accepts one in --extra
    partitions: dict[str, Partition]
    site: Site = field(default_factory=Site)


def read_config() -> Config:
    shown = commands.text(commands.run("scontrol", "show", "config"))
    values = {key: commands.unless_unset(value) for key, value in re.findall(r"(?m)^(\w+) += (.*)$", shown)}
    per_gpu = _per_gpu(values.get("JobDefaults", ""), PerGpu())
    shown_partitions = [fields for fields in _show("partition") if "PartitionName" in fields]
    partitions = (_partition(fields, per_gpu) for fields in shown_partitions)
    version = tuple(map(int, re.findall(r"\d+", values.get("SLURM_VERSION", ""))[:3]))
    # Before 23.02 --extra abbreviates another option. With extra_constraints Slurm reads it as a constraint.
    extra_is_free = version >= (23, 2) and "extra_constraints" not in values.get("SchedulerParameters", "")
    return Config(
        version=version,
        takes_markers=extra_is_free,
        per_gpu=per_gpu,
        has_accounting="slurmdbd" in values.get("AccountingStorageType", ""),
        site=_site(values, shown_partitions),
        truncates_logs=values.get("JobFileAppend", "0") in ("0", "No"),
        partitions={partition.name: partition for partition in partitions},
    )


def read_reservations() -> list[Reservation]:
    return [
        Reservation(
            fields["ReservationName"],
            frozenset(hosts(fields.get("Nodes", ""))),
            commands.epoch_s(fields["StartTime"]) or 0,
            commands.epoch_s(fields["EndTime"]) or 0,
        )
        for fields in _show("reservation")
        if "ReservationName" in fields
    ]


def read_nodes() -> dict[str, GpuNode]:
    fields = ("NodeList", "StateComplete", "Gres", "GresUsed", "CPUsState", "Memory", "AllocMem", "features_act")
    rows = {row[0]: row for row in commands.table(["sinfo", "--all", "--Node", "--exact", "--noconvert"], fields)}
    nodes = (parse_node(*row) for row in rows.values())
    return {node.name: node for node in nodes if node.gpu_count}


@lru_cache(maxsize=1 << 13)  # most nodes are as they were in the last cycle
def parse_node(
    name: str, state: str, has: str, used: str, cpus: str, ram: str, used_ram: str, features: str
) -> GpuNode:
    resources = gres.parse(has)
    gpus = [item for item in resources if item.name == "gpu"]
    shards = {item.type: item.amount for item in resources if item.name == "shard"}
    count = sum(item.amount for item in gpus)
    model = gpus[0].type if gpus else ""
    if split := gres.device_type(model):
        types = {f"{split[0]}_{slot}" for slot in range(count)}
        split = split if {item.type for item in gpus} == shards.keys() == types else None
    return GpuNode(
        name=name,
        gpu_count=count,
        model=split[0] if split else model,
        shards=min(shards.values()) if split else 0,
        taken=frozenset(gres.whole_slots(used)),
        usable=not _UNUSABLE.search(state.lower()),
        awake="powered_down" not in state.lower(),
        free_cpus=int(cpus.split("/")[1]),
        ram_mib=int(ram),
        free_ram_mib=int(ram) - int(used_ram),
        features=frozenset(commands.unless_unset(features).split(",")),
    )


def _site(values: dict[str, str], partitions: list[dict[str, str]]) -> Site:
    has_suspend_time = any(fields.get("SuspendTime", "")[:1].isdigit() for fields in (values, *partitions))
    has_ages = "multifactor" in values.get("PriorityType", "")
    return Site(
        backfills="builtin" not in values.get("SchedulerType", ""),
        preempts=values.get("PreemptType", "") not in ("", "preempt/none"),
        age_weight=int(values.get("PriorityWeightAge") or 0) if has_ages else 0,
        max_age_s=60 * (commands.minutes(values.get("PriorityMaxAge", "")) or commands.YEAR_MIN),
        calc_period_s=60 * (commands.minutes(values.get("PriorityCalcPeriod", "")) or 0),
        sleeps=bool(values.get("SuspendProgram")) and has_suspend_time,
    )


def _show(what: str) -> Iterable[dict[str, str]]:
    return map(
        commands.pairs, commands.text(commands.run("scontrol", "--all", "--oneliner", "show", what)).splitlines()
    )


def _partition(fields: dict[str, str], cluster_wide: PerGpu) -> Partition:
    return Partition(
        name=fields["PartitionName"],
        nodes=frozenset(hosts(fields.get("Nodes", ""))),
        is_up=fields.get("State") in ("UP", "DRAIN"),
        tier=int(fields.get("PriorityTier", 1)),
        max_time_min=commands.minutes(fields.get("MaxTime", "")),
        qos=fields.get("QoS", ""),
        exclusive=fields.get("OverSubscribe") == "EXCLUSIVE" or fields.get("ExclusiveUser") == "YES",
        per_gpu=_per_gpu(fields.get("JobDefaults", ""), cluster_wide),
    )


def _per_gpu(defaults: str, inherited: PerGpu) -> PerGpu:
    values = {key: int(value) for key, value in re.findall(r"(\w+)=(\d+)", defaults)}
    return PerGpu(values.get("DefCpuPerGPU", inherited.cpus), values.get("DefMemPerGPU", inherited.memory_mib))
