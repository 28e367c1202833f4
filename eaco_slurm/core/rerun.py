"""Whether a job whose try has just ended is run again: because it died of its company, or left on EaCO's signal."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, StrEnum, auto
from typing import NamedTuple

from eaco_slurm.core.reasons import Code, Reason
from eaco_slurm.core.rules import Rules

# A job that is slow to save may exit only after the wait for its checkpoint has been given up.
CHECKPOINT_WAITS = 2
# For a signal to arrive, and for a pause that is under way to end.
SIGNAL_MARGIN_S = 120
OWN_LINE = "eaco: this job is "  # how the line starts that EaCO writes into a log between two tries


class Sign(Enum):
    """An error at the end of a job's log. The more telling come first."""

    MEMORY = auto()
    PORT = auto()
    FOLDER = auto()
    CRASH = auto()


class Cause(StrEnum):
    """Causes are stored in notes, so none is ever renamed."""

    MEMORY = auto()
    PORT = auto()
    FOLDER = auto()
    TRIAL = auto()


_WHAT_HAPPENED = {
    Cause.MEMORY: "it ran out of memory in company",
    Cause.PORT: "its port was taken while it shared a node",
    Cause.FOLDER: "it failed on a temporary file or folder while it shared a node",
    Cause.TRIAL: "it failed in its trial as a guest",
}
_WHY_RESTARTED = {
    Code.SAVES_ENERGY: "it takes less energy on other GPUs",
    Code.TRIAL: "it and the job whose GPU it shared slowed each other too much",
    Code.HOST_SLACK: "it slowed the job whose GPU it shared too much",
    Code.OWN_SLACK: "it ran too slowly on a shared GPU",
    Code.MEMORY: "the memory of its shared GPU was nearly full",
    Code.UNMEASURED: "it must be measured with a GPU to itself",
}


class Rerun(NamedTuple):
    """A try that has died of its company."""

    cause: Cause
    restarts: int  # Slurm's count for the try that follows
    started_s: int
    ended_s: int

    @property
    def why(self) -> Code:
        return Code.OUT_OF_MEMORY if self.cause is Cause.MEMORY else Code.CLASH

    @property
    def reason(self) -> Reason:
        return Reason(self.why, f"{_WHAT_HAPPENED[self.cause]}, so it is rerun alone")


class Neighbour(NamedTuple):
    """Another job that has been on one of the job's nodes during its try."""

    on_same_gpu: bool
    came_first: bool
    left_at: float  # infinite while it runs


@dataclass(frozen=True, slots=True)
class EndedTry:
    """A pinned job's try that has ended by itself, and not by a cancel, a time limit or a requeue."""

    start_s: float
    end_s: float
    failed: bool  # by the exit status of its script
    once: bool  # its script shows that it cannot run twice, so only a known cause is worth a rerun


def left_on_signal(ended: EndedTry, signalled_at: float, checkpoint_wait_s: float) -> bool:
    """No exit status tells a job that has saved and left from one that has finished, so both count."""
    return ended.start_s <= signalled_at and ended.end_s - signalled_at <= CHECKPOINT_WAITS * checkpoint_wait_s


def submitit_window_s(limit_s: float) -> float:
    """For how long after its start submitit takes its signal for a preemption. Later ones spend its retries."""
    return min(0.8 * limit_s, limit_s - 600) - SIGNAL_MARGIN_S


def cause_of_death(ended: EndedTry, sign: Sign | None, neighbours: Sequence[Neighbour], rules: Rules) -> Cause | None:
    """None if the job has ended well, or has failed as it would have alone."""
    trial_s = rules.warmup_s + rules.trial_s
    # A job takes a while to die, and its script may go on after that.
    recent = [one for one in neighbours if one.left_at >= max(ended.start_s, ended.end_s - trial_s)]
    if sign is Sign.MEMORY and any(one.on_same_gpu for one in recent):
        return Cause.MEMORY
    if sign is Sign.PORT and recent:
        return Cause.PORT
    if sign is Sign.FOLDER and recent:
        return Cause.FOLDER
    is_guest = any(one.on_same_gpu and one.came_first for one in recent)
    is_in_trial = is_guest and ended.end_s - ended.start_s <= trial_s
    if is_in_trial and (ended.failed or sign) and not ended.once:
        return Cause.TRIAL
    return None


def rerun_line(cause: Cause) -> str:
    """For the job's log."""
    return f"{OWN_LINE}run again from its start, on whole GPUs: {_WHAT_HAPPENED[cause]}"


def restart_line(why: str) -> str:
    """For the job's log. `why` is the code of the restart's reason."""
    known = (sentence for code, sentence in _WHY_RESTARTED.items() if code == why)
    return f"{OWN_LINE}restarted: {next(known, 'it could not stay on its shared GPU')}"
