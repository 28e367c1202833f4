"""The agent's loop."""

import logging
import os
import signal
import socket
import time

from eaco_slurm.agent.progress.watchers import FILES_WAIT_S
from eaco_slurm.agent.sampler import Sampler
from eaco_slurm.agent.sender import Sender
from eaco_slurm.api.samples import Sample
from eaco_slurm.settings import Agent, Settings

LAST_POST_WAIT_S = 2
log = logging.getLogger(__name__)


def node_name(agent: Agent) -> str:
    return agent.node or os.environ.get("SLURMD_NODENAME") or socket.gethostname().partition(".")[0]


def run(settings: Settings) -> None:
    """Sample and report until SIGTERM or SIGINT."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    node, sample_s = node_name(settings.agent), settings.agent.sample_s
    sampler = Sampler(min(FILES_WAIT_S, sample_s / 2))
    sender = Sender(settings.daemon, node, settings.agent.buffer_s)
    log.info("reporting %s to %s:%d every %g s", node, settings.daemon.host, settings.daemon.port, sample_s)
    try:
        _sample_forever(sampler, sender, sample_s)
    except KeyboardInterrupt:
        sender.close(LAST_POST_WAIT_S)


def _sample_forever(sampler: Sampler, sender: Sender, sample_s: float) -> None:
    troubles: dict[str, str | None] = {}
    due_s = time.monotonic()
    while True:
        sample = sampler.sample()
        sender.add(sample)
        _log_changes(sample, troubles)
        now_s = time.monotonic()
        due_s += sample_s
        if due_s <= now_s:  # a missed sample is not made up
            due_s = now_s + sample_s
        time.sleep(due_s - now_s)


def _log_changes(sample: Sample, troubles: dict[str, str | None]) -> None:
    for gpu in sample.gpus:
        if gpu.trouble != troubles.get(gpu.uuid):
            log.warning("GPU %d: %s", gpu.slot, gpu.trouble or "it can be shared again")
        troubles[gpu.uuid] = gpu.trouble
