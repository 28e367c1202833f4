"""What an agent posts to `/v1/samples`. None is unknown, never zero. Jobs go by Slurm's raw numeric id."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Use:
    """One job's processes on one GPU."""

    job: int
    memory_mib: float | None
    util_pct: float | None  # its share of the GPU's time since the last sample


@dataclass(frozen=True, slots=True)
class GpuSample:
    uuid: str
    slot: int  # N of /dev/nvidiaN
    memory_total_mib: float | None = None  # less the driver's reserve
    memory_used_mib: float | None = None
    util_pct: float | None = None
    power_w: float | None = None
    energy_j: float | None = None  # the driver's counter as it stands
    trouble: str | None = None  # why nothing may share this GPU
    uses: tuple[Use, ...] = ()


@dataclass(frozen=True, slots=True)
class Progress:
    job: int
    speed: float | None = None  # steps a second since the last sample that gave a speed
    checkpoint_s: float | None = None  # when it last confirmed a checkpoint
    out_of_memory: bool = False  # its output reports that a GPU ran out of memory


@dataclass(frozen=True, slots=True)
class Sample:
    time_s: float
    gpus: tuple[GpuSample, ...]
    progress: tuple[Progress, ...] = ()


@dataclass(frozen=True, slots=True)
class Batch:
    """Oldest first. Sending a sample twice is harmless."""

    node: str
    samples: tuple[Sample, ...]
