"""The `train` command: a fixed amount of work on the emulated GPUs, with a tqdm bar."""

import argparse
import math
import os
import sys
import time
from pathlib import Path
from typing import NoReturn

from tqdm import tqdm

from gpu_emulator.checkpoint import Checkpoint
from gpu_emulator.device import CudaError, Device, OutOfMemory
from gpu_emulator.physics import WORKLOADS

STEPS_PER_S = 1000
TICK_S = 0.1
START_UP_S = 3.0  # a real framework holds a context for some seconds before its first large allocation can fail


def main() -> None:
    options = _parser().parse_args()
    checkpoint = Checkpoint(options.checkpoint, options.ignore_signal)
    try:
        _train(options, checkpoint)
    except CudaError as error:
        sys.exit(f"train: {error}")
    except ConnectionError:
        sys.exit("train: CUDA error: the emulated driver has stopped")


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="train", description="Train on the emulated GPUs in CUDA_VISIBLE_DEVICES.")
    parser.add_argument("--workload", required=True, choices=WORKLOADS)
    parser.add_argument("--seconds", required=True, type=amount, help="how long it takes alone")
    parser.add_argument("--seed", type=int, help="ignored")
    parser.add_argument("--quiet", action="store_true", help="print no progress")
    parser.add_argument("--checkpoint", type=Path, metavar="FILE", help="resume from it, and write it on SIGUSR1")
    parser.add_argument("--ignore-signal", action="store_true", help="do nothing on SIGUSR1")
    for name, unit, default, effect in (
        ("turn-bad-after", "S", math.inf, "behave like the bully after this much work"),
        ("grow-to", "MIB", 0, "a late memory peak"),
        ("grow-after", "S", 0, "the work after which memory grows"),
        ("grow-over", "S", 0, "the work over which it grows"),
    ):
        variable = "TRAIN_" + name.upper().replace("-", "_")
        preset = os.environ.get(variable) or default
        parser.add_argument(f"--{name}", type=amount, metavar=unit, default=preset, help=f"{effect} (${variable})")
    return parser


def amount(text: str) -> float:
    if not 0 <= float(text) < math.inf:
        raise ValueError(text)
    return float(text)


def _train(options: argparse.Namespace, checkpoint: Checkpoint) -> None:
    device = Device(options.workload, _visible_gpus())
    print(f"training {options.workload} on {','.join(device.uuids)}", flush=True)
    if (saved_s := checkpoint.load()) is not None:
        print(f"resumed from {options.checkpoint} at {saved_s:.1f} s", flush=True)
    resumed_s = work_s = min(saved_s or 0.0, options.seconds)
    try:
        device.demand(*_demand(options, work_s))
    except OutOfMemory:
        time.sleep(START_UP_S)
        raise
    with _bar(options, work_s) as bar:
        while work_s < options.seconds:
            time.sleep(min(TICK_S, options.seconds - work_s + 0.001))
            device.demand(*_demand(options, work_s))
            work_s = min(max(work_s, resumed_s + device.work_s()), options.seconds)
            bar.update(round(work_s * STEPS_PER_S) - bar.n)
            checkpoint.save_if_asked(work_s)
    print(f"finished {options.seconds:g} s of work", flush=True)


def _visible_gpus() -> list[str]:
    names = [name.strip() for name in os.environ.get("CUDA_VISIBLE_DEVICES", "").split(",") if name.strip()]
    if not names:
        raise CudaError("no CUDA GPUs are available: CUDA_VISIBLE_DEVICES names none")
    return list(dict.fromkeys(names))


def _bar(options: argparse.Namespace, work_s: float) -> "tqdm[NoReturn]":
    tqdm.monitor_interval = 0  # no thread
    total, initial = round(options.seconds * STEPS_PER_S), round(work_s * STEPS_PER_S)
    return tqdm(desc=options.workload, total=total, initial=initial, mininterval=0, miniters=1, disable=options.quiet)


def _demand(options: argparse.Namespace, work_s: float) -> tuple[int, bool]:
    """Its memory at this point of the work, and whether it is a bully."""
    memory_mib = WORKLOADS[options.workload].memory_mib
    if options.grow_to and work_s >= options.grow_after:
        grown = min(1, (work_s - options.grow_after) / options.grow_over) if options.grow_over else 1
        memory_mib += round((options.grow_to - memory_mib) * grown)
    return memory_mib, options.workload == "bully" or work_s >= options.turn_bad_after
