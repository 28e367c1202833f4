"""The one gateway for reading NVML. Its errors end here, as None or as a GPU's `trouble`."""

import logging
import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any

import pynvml

from eaco_slurm.agent.gpu.tuning import Tuning
from eaco_slurm.api.samples import GpuSample
from eaco_slurm.errors import EacoError

MIB = 1 << 20
MAX_CPUS = 4096
_LOST = (pynvml.NVML_ERROR_GPU_IS_LOST, pynvml.NVML_ERROR_RESET_REQUIRED)
log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class GpuProcess:
    pid: int
    memory_mib: float | None
    util_pct: float | None


@dataclass(frozen=True, slots=True)
class Reading:
    gpu: GpuSample  # without its uses, since NVML knows no jobs
    processes: tuple[GpuProcess, ...] = ()
    tuning: Tuning = field(default_factory=Tuning)


@dataclass(frozen=True, slots=True)
class Card:
    """What a GPU is, and where it sits in its machine."""

    uuid: str
    slot: int
    name: str
    bus: tuple[int, ...]  # its PCI address, else NVML's index, which follows that; CUDA counts in this order
    cpus: frozenset[int]  # those close to it, as Linux numbers them
    links: tuple[tuple[int, ...], ...]  # the PCI address at the far end of each NVLink


class Nvml:
    def __init__(self, caller: str = "the agent") -> None:
        try:
            pynvml.nvmlInit()
            self._count: int = pynvml.nvmlDeviceGetCount()
        except pynvml.NVMLError as error:
            raise EacoError(f"cannot start NVML ({error}); run {caller} on a node where nvidia-smi works") from error
        if not self._count:
            raise EacoError(f"NVML finds no GPU; run {caller} on a node where nvidia-smi works")
        self._devices: dict[int, _Device] = {}
        for index, cause in self._open_devices().items():
            log.warning("NVML cannot name its GPU %d (%s); it is left out until it answers", index, cause)

    def read(self) -> list[Reading]:
        """Every GPU that has ever answered, by slot."""
        self._open_devices()
        return sorted((device.read() for device in self._devices.values()), key=lambda reading: reading.gpu.slot)

    def cards(self) -> list[Card]:
        """Every GPU, by slot."""
        for index, cause in self._open_devices().items():
            raise EacoError(f"NVML cannot name its GPU {index} ({cause}); see what nvidia-smi says of it")
        try:
            return sorted((device.card(index) for index, device in self._devices.items()), key=lambda card: card.slot)
        except pynvml.NVMLError as error:
            raise EacoError(f"NVML cannot describe a GPU ({error}); see what nvidia-smi says") from error

    def _open_devices(self) -> dict[int, str]:
        failures = {}
        for index in range(self._count):
            if index not in self._devices:
                try:
                    self._devices[index] = _Device(index)
                except pynvml.NVMLError as error:
                    failures[index] = str(error)
        return failures


class _Device:
    def __init__(self, index: int) -> None:
        # Asked once, because a lost GPU no longer says who it is.
        self._handle = pynvml.nvmlDeviceGetHandleByIndex(index)
        self._uuid: str = pynvml.nvmlDeviceGetUUID(self._handle)
        self._slot: int = pynvml.nvmlDeviceGetMinorNumber(self._handle)
        self._since_us = 0
        self._clocks_mhz: tuple[int, ...] = ()
        self._lowest_limit_mw: int | None = None

    def read(self) -> Reading:
        try:
            return self._read()
        except pynvml.NVMLError:
            return Reading(GpuSample(self._uuid, self._slot, trouble="the GPU is lost"))

    def card(self, index: int) -> Card:
        own = self._ask(pynvml.nvmlDeviceGetPciInfo)
        words = self._ask(pynvml.nvmlDeviceGetCpuAffinity, MAX_CPUS // 64) or ()
        cpus = (64 * place + bit for place, word in enumerate(words) for bit in range(64) if word >> bit & 1)
        up = (link for link in range(pynvml.NVML_NVLINK_MAX_LINKS) if self._ask(pynvml.nvmlDeviceGetNvLinkState, link))
        ends = (self._ask(pynvml.nvmlDeviceGetNvLinkRemotePciInfo, link) for link in up)
        name = self._ask(pynvml.nvmlDeviceGetName) or ""
        bus = _address(own) if own else (index,)
        return Card(self._uuid, self._slot, name, bus, frozenset(cpus), tuple(_address(end) for end in ends if end))

    def _read(self) -> Reading:
        energy_mj = self._ask(pynvml.nvmlDeviceGetTotalEnergyConsumption)
        power_mw = self._ask(pynvml.nvmlDeviceGetPowerUsage)
        rates = self._ask(pynvml.nvmlDeviceGetUtilizationRates)
        util_pct = float(rates.gpu) if rates and rates.gpu <= 100 else None
        listed = self._ask(pynvml.nvmlDeviceGetComputeRunningProcesses)
        trouble = self._mode_trouble()
        if not trouble and listed is None:
            trouble = "the driver does not list its processes"
        tuning = self._tuning(util_pct)
        gpu = GpuSample(
            self._uuid,
            self._slot,
            *self._memory_mib(),
            util_pct=util_pct,
            power_w=None if power_mw is None else power_mw / 1000,
            energy_j=None if energy_mj is None else energy_mj / 1000,
            trouble=trouble,
            clock_mhz=tuning.clock_mhz,
        )
        return Reading(gpu, self._processes(listed or [], idle=util_pct == 0), tuning)

    def _tuning(self, util_pct: float | None) -> Tuning:
        self._clocks_mhz = self._clocks_mhz or self._supported_clocks()
        if not self._lowest_limit_mw and (limits := self._ask(pynvml.nvmlDeviceGetPowerManagementLimitConstraints)):
            self._lowest_limit_mw = limits[0]
        reasons = self._ask(pynvml.nvmlDeviceGetCurrentClocksEventReasons)
        if reasons is None:  # its name before driver 535
            reasons = self._ask(pynvml.nvmlDeviceGetCurrentClocksThrottleReasons)
        return Tuning(
            self._clocks_mhz,
            self._ask(pynvml.nvmlDeviceGetClockInfo, pynvml.NVML_CLOCK_GRAPHICS),
            util_pct,
            held_by_setting=bool((reasons or 0) & pynvml.nvmlClocksEventReasonApplicationsClocksSetting),
            held_by_power=bool((reasons or 0) & pynvml.nvmlClocksEventReasonSwPowerCap),
            held_by_nothing=reasons == 0,
            limit_mw=self._ask(pynvml.nvmlDeviceGetPowerManagementLimit),
            lowest_limit_mw=self._lowest_limit_mw,
        )

    def _supported_clocks(self) -> tuple[int, ...]:
        """Those that go with the highest memory clock, at which a GPU computes."""
        if not (memory_mhz := self._ask(pynvml.nvmlDeviceGetSupportedMemoryClocks)):
            return ()
        return tuple(sorted(set(self._ask(pynvml.nvmlDeviceGetSupportedGraphicsClocks, max(memory_mhz)) or ())))

    def _ask(self, query: Callable[..., Any], *arguments: int, absent: Any = None) -> Any:
        """None if the driver cannot say, `absent` if it has nothing to list. Only a lost GPU raises."""
        try:
            return query(self._handle, *arguments)
        except pynvml.NVMLError as error:
            if error.value in _LOST:
                raise
            # pynvml raises SUCCESS where it expects to be asked for a larger buffer.
            return absent if error.value in (pynvml.NVML_ERROR_NOT_FOUND, pynvml.NVML_SUCCESS) else None
        except pynvml.NVMLLibraryMismatchError:  # a driver too old for this query
            return None

    def _memory_mib(self) -> tuple[float | None, float | None]:
        """Total and used. Only the newer query tells the driver's reserve apart; the older counts it as used."""
        if memory := self._ask(pynvml.nvmlDeviceGetMemoryInfo, pynvml.nvmlMemory_v2):
            return (memory.total - memory.reserved) / MIB, memory.used / MIB
        if memory := self._ask(pynvml.nvmlDeviceGetMemoryInfo):
            return memory.total / MIB, memory.used / MIB
        return None, None

    def _mode_trouble(self) -> str | None:
        mig = self._ask(pynvml.nvmlDeviceGetMigMode)
        if mig and mig[0] == pynvml.NVML_DEVICE_MIG_ENABLE:
            return "MIG is on"
        mode = self._ask(pynvml.nvmlDeviceGetComputeMode)
        if mode == pynvml.NVML_COMPUTEMODE_PROHIBITED:
            return "its compute mode is prohibited"
        return "its compute mode is exclusive" if mode else None

    def _processes(self, listed: list[Any], idle: bool) -> tuple[GpuProcess, ...]:
        since_us, self._since_us = self._since_us, time.time_ns() // 1000
        if not listed:
            return ()
        samples = self._ask(pynvml.nvmlDeviceGetProcessUtilization, since_us, absent=[])
        shares_pct: dict[int, list[int]] = defaultdict(list)
        for sample in samples or ():
            shares_pct[sample.pid].append(sample.smUtil)
        # The driver leaves idle processes out. If it leaves all out of a busy GPU, it has not sampled them yet.
        has_sampled = samples is not None and (idle or any(process.pid in shares_pct for process in listed))
        left_out_pct = 0.0 if has_sampled else None
        return tuple(
            GpuProcess(
                process.pid,
                None if process.usedGpuMemory is None else process.usedGpuMemory / MIB,
                _mean_pct(shares_pct[process.pid]) if process.pid in shares_pct else left_out_pct,
            )
            for process in listed
        )


def _address(pci: Any) -> tuple[int, ...]:
    return pci.domain, pci.bus, pci.device


def _mean_pct(shares_pct: list[int]) -> float | None:
    possible = [share for share in shares_pct if share <= 100]
    return fmean(possible) if possible else None
