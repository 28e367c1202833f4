"""The driver's side of NVML's calls that set clocks and power limits. Each returns NVML's status."""

from gpu_emulator import clocks
from gpu_emulator.link import Message
from gpu_emulator.node import Gpu

SUCCESS, INVALID_ARGUMENT, NOT_SUPPORTED, NO_PERMISSION = 0, 2, 3, 4
REFUSALS = {INVALID_ARGUMENT: "that is out of range", NOT_SUPPORTED: "not supported", NO_PERMISSION: "no permission"}


def change(gpu: Gpu, request: Message, privileged: bool) -> int:
    if not privileged or "refuse" in gpu.faults:
        return NO_PERMISSION
    if request["do"] == "limit":
        return _limit(gpu, request["limit_w"])
    if "no-locks" in gpu.faults:
        return NOT_SUPPORTED
    if request["do"] == "lock":
        return _lock(gpu, *request["mhz"])
    gpu.lock_mhz = None
    return SUCCESS


def _lock(gpu: Gpu, least_mhz: int, most_mhz: int) -> int:
    if least_mhz > most_mhz:
        return INVALID_ARGUMENT
    gpu.lock_mhz = _supported(least_mhz), _supported(most_mhz)
    return SUCCESS


def _limit(gpu: Gpu, limit_w: float) -> int:
    if not gpu.card.lowest_limit_w <= limit_w <= gpu.card.limit_w:
        return INVALID_ARGUMENT
    gpu.limit_w = limit_w
    return SUCCESS


def _supported(mhz: int) -> int:
    return min(range(clocks.LOWEST_MHZ, clocks.HIGHEST_MHZ + 1, clocks.STEP_MHZ), key=lambda own: abs(own - mhz))
