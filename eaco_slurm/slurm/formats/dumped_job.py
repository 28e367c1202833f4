"""What both kinds of dump say about a job."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class DumpedJob:
    """One job of a dump. Times are seconds since the epoch; a dump's own are read in the local time zone."""

    id: str
    user: str
    account: str
    name: str
    submit_s: float | None
    start_s: float | None  # None: it never started
    end_s: float | None  # None: it has not ended
    elapsed_s: float
    state: str  # one word, such as COMPLETED; empty where the dump has none
    gpus: int  # on all its nodes together
    nodes: int
    time_limit_s: float | None


def count_gpus(entries: list[tuple[str, int]]) -> int:
    """Each entry is a model and a count. Slurm lists GPUs in total, with no model, or by model, or both ways."""
    return sum(count for model, count in entries if not model) or sum(count for _, count in entries)
