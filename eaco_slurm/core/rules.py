"""The method's thresholds and times: the `[policy]` table of the settings."""

import math
from dataclasses import dataclass, field
from typing import TypeVar

T = TypeVar("T")


def within(default: T, least: float, most: float = math.inf) -> T:
    """A dataclass field whose value the settings accept only from `least` to `most`."""
    return field(default=default, metadata={"least": least, "most": most})


@dataclass(frozen=True)
class Rules:
    max_slowdown: float = within(1.10, 1, 10)
    grace_s: float = within(300.0, 0)
    trial_s: float = within(180.0, 1)
    warmup_s: float = within(60.0, 0)
    reading_s: float = within(30.0, 0.1)
    restart_s: float = within(120.0, 0)
    sweep_wait_s: float = within(120.0, 0)
    max_pause_s: float = within(90.0, 1)
