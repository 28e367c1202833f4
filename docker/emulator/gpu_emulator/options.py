"""The options of `train`."""

import argparse
import math
import os
from pathlib import Path

from gpu_emulator.physics import WORKLOADS

_AMOUNTS = (
    ("turn-bad-after", "S", math.inf, "behave like the bully after this much work"),
    ("grow-to", "MIB", 0, "a late memory peak"),
    ("grow-after", "S", 0, "the work after which memory grows"),
    ("grow-over", "S", 0, "the work over which it grows"),
    ("compile-for", "S", 0, "open the GPU, and make no step for this long"),
    ("evaluate-every", "S", 0, "the work between two evaluations"),
    ("evaluate-for", "S", 0, "how long an evaluation takes alone, on top of --seconds"),
    ("log-every", "S", 0, "print a plain line after this much work, and no bar"),
    ("checkpoint-every", "S", 0, "write the checkpoint after this much work, with no signal"),
)


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="train", description="Train on the emulated GPUs in CUDA_VISIBLE_DEVICES.")
    parser.add_argument("--workload", required=True, choices=WORKLOADS)
    parser.add_argument("--seconds", required=True, type=amount, help="how long it takes alone")
    parser.add_argument("--seed", type=int, help="ignored")
    parser.add_argument("--quiet", action="store_true", help="print no progress")
    parser.add_argument("--checkpoint", type=Path, metavar="FILE", help="resume from it, and write it on SIGUSR1")
    parser.add_argument("--ignore-signal", action="store_true", help="do nothing on SIGUSR1")
    parser.add_argument("--workers", action="store_true", help="train in a process for each GPU, in its own session")
    parser.add_argument("--port", type=port, metavar="N", help="listen on this loopback port, and die if it is taken")
    for name, unit, default, effect in _AMOUNTS:
        variable = "TRAIN_" + name.upper().replace("-", "_")
        preset = os.environ.get(variable) or default
        parser.add_argument(f"--{name}", type=amount, metavar=unit, default=preset, help=f"{effect} (${variable})")
    options = parser.parse_args()
    if bool(options.evaluate_every) != bool(options.evaluate_for):
        parser.error("--evaluate-every and --evaluate-for go together")
    if options.checkpoint_every and not options.checkpoint:
        parser.error("--checkpoint-every needs --checkpoint")
    return options


def amount(text: str) -> float:
    if not 0 <= float(text) < math.inf:
        raise ValueError(text)
    return float(text)


def port(text: str) -> int:
    if not 0 < int(text) < 65536:
        raise ValueError(text)
    return int(text)
