"""How `train` shows its progress: as tqdm bars on stderr, or as plain lines on stdout."""

import argparse
from datetime import datetime
from typing import NoReturn

from tqdm import tqdm

from gpu_emulator.phases import Position, passes_multiple

STEPS_PER_S = 1000


def _steps(work_s: float) -> int:
    return round(work_s * STEPS_PER_S)


class Bars:
    def __init__(self, options: argparse.Namespace, start: Position) -> None:
        tqdm.monitor_interval = 0  # no thread
        self._options = options
        self._training = self._bar(options.workload, options.seconds, start.trained_s)
        self._evaluation: tqdm[NoReturn] | None = None

    def show(self, position: Position) -> None:
        if position.evaluated_s is None:
            self._end_evaluation()
            self._training.update(_steps(position.trained_s) - self._training.n)
            return
        if self._evaluation is None:
            self._evaluation = self._bar("Evaluating", self._options.evaluate_for, 0)
        self._evaluation.update(_steps(position.evaluated_s) - self._evaluation.n)

    def close(self) -> None:
        self._end_evaluation()
        self._training.close()

    def _end_evaluation(self) -> None:
        if self._evaluation is not None:
            self._evaluation.close()
            self._evaluation = None

    def _bar(self, label: str, total_s: float, done_s: float) -> "tqdm[NoReturn]":
        total, initial = _steps(total_s), _steps(done_s)
        return tqdm(desc=label, total=total, initial=initial, mininterval=0, miniters=1, disable=self._options.quiet)


class Lines:
    """As in many real logs, an evaluation is silent until it prints its result."""

    def __init__(self, options: argparse.Namespace, start: Position) -> None:
        self._options = options
        self._shown = start

    def show(self, position: Position) -> None:
        before, self._shown = self._shown, position
        loss = 1 + 6 / (1 + position.trained_s / 10)
        if before.evaluated_s is not None and position.evaluated_s is None:
            self._print(f"validation loss {1.05 * loss:.4f}")
        if passes_multiple(before.trained_s, position.trained_s, self._options.log_every):
            self._print(f"step {_steps(position.trained_s)}/{_steps(self._options.seconds)} loss {loss:.4f}")

    def close(self) -> None:
        """Nothing is held back."""

    def _print(self, text: str) -> None:
        print(f"{datetime.now():%Y-%m-%d %H:%M:%S} INFO {text}", flush=True)


def open_display(options: argparse.Namespace, start: Position) -> Bars | Lines:
    if options.log_every and not options.quiet:
        return Lines(options, start)
    return Bars(options, start)
