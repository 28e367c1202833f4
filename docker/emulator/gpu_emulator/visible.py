"""Which GPUs CUDA_VISIBLE_DEVICES names."""

import errno
import os
from pathlib import Path

from gpu_emulator.device import CudaError


def visible_gpus() -> list[str]:
    """Minor numbers or UUIDs. A job that is confined counts among the devices that it may open, as CUDA does."""
    names = [name.strip() for name in os.environ.get("CUDA_VISIBLE_DEVICES", "").split(",") if name.strip()]
    if not names:
        raise CudaError("no CUDA GPUs are available: CUDA_VISIBLE_DEVICES names none")
    minors = sorted(int(path.name.removeprefix("nvidia")) for path in Path("/dev").glob("nvidia[0-9]*"))
    allowed = [minor for minor in minors if _may_open(minor)]
    if allowed and allowed != minors:  # on a node that confines nothing, Docker itself forbids them all
        names = [_among(allowed, name) for name in names]
    return list(dict.fromkeys(names))


def _among(allowed: list[int], name: str) -> str:
    if not name.isdecimal():
        return name
    if int(name) >= len(allowed):
        raise CudaError(f"CUDA error: invalid device ordinal: this job has no GPU {name!r}")
    return str(allowed[int(name)])


def _may_open(minor: int) -> bool:
    """With no driver behind it, a device that the cgroup allows fails in another way."""
    try:
        os.close(os.open(f"/dev/nvidia{minor}", os.O_RDONLY))
    except OSError as error:
        return error.errno != errno.EPERM
    return True
