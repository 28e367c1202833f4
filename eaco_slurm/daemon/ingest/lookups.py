"""Asks accounting about jobs outside the cycle, because `sacct` hangs while slurmdbd is away."""

import logging
from collections.abc import Collection
from concurrent.futures import Executor, Future

from eaco_slurm.slurm.commands import SlurmError
from eaco_slurm.slurm.gateway import Slurm, SlurmState
from eaco_slurm.slurm.read.accounting import AccountedJob

RETRY_S = 60  # after accounting has failed to answer
log = logging.getLogger(__name__)


class Lookups:
    def __init__(self, slurm: Slurm, background: Executor) -> None:
        self._slurm, self._background = slurm, background
        self._asking: tuple[Collection[int], Future[dict[int, AccountedJob]]] | None = None
        self._answers: dict[int, AccountedJob | None] = {}
        self._retry_at = 0.0

    def take(self, raw_ids: Collection[int], state: SlurmState) -> dict[int, AccountedJob | None]:
        """The answers that are in, each once; None for a job that accounting does not know. It asks for the rest."""
        if not state.config.has_accounting:
            return dict.fromkeys(raw_ids)
        self._collect(state.now_s)
        missing = [raw_id for raw_id in raw_ids if raw_id not in self._answers]
        if missing and self._asking is None and state.now_s >= self._retry_at:
            self._asking = missing, self._background.submit(self._slurm.accounted, missing)
            self._collect(state.now_s)
        return {raw_id: self._answers.pop(raw_id) for raw_id in raw_ids if raw_id in self._answers}

    def _collect(self, now_s: float) -> None:
        if self._asking is None or not self._asking[1].done():
            return
        (raw_ids, answer), self._asking = self._asking, None
        try:
            found = answer.result()
        except SlurmError as error:
            log.warning("cannot look up ended jobs: %s", error)
            self._retry_at = now_s + RETRY_S
        else:
            self._answers |= {raw_id: found.get(raw_id) for raw_id in raw_ids}
