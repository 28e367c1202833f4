"""Where a job stands after some work on the GPU, when training and evaluation take turns."""

from typing import NamedTuple


class Position(NamedTuple):
    trained_s: float
    evaluated_s: float | None = None  # of the evaluation under way; None while it trains


class Phases(NamedTuple):
    """All times are seconds of solo work. No evaluation follows the last step."""

    total_s: float  # of training
    evaluate_every_s: float
    evaluate_for_s: float

    def position(self, work_s: float) -> Position:
        trained_s, evaluated_s = work_s, None
        if self.evaluate_every_s:
            rounds, rest_s = divmod(work_s, self.evaluate_every_s + self.evaluate_for_s)
            trained_s = rounds * self.evaluate_every_s + min(rest_s, self.evaluate_every_s)
            if rest_s > self.evaluate_every_s:
                evaluated_s = rest_s - self.evaluate_every_s
        if trained_s >= self.total_s:
            return Position(self.total_s)
        return Position(trained_s, evaluated_s)

    def work_s(self, trained_s: float) -> float:
        """The work, with its evaluations, after which the job has trained this much."""
        if not self.evaluate_every_s:
            return trained_s
        return trained_s + trained_s // self.evaluate_every_s * self.evaluate_for_s


def passes_multiple(before_s: float, now_s: float, every_s: float) -> bool:
    """Whether something that is due after every `every_s` of work has come due. 0 means never."""
    return every_s > 0 and now_s // every_s > before_s // every_s
