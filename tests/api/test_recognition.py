"""A job's traits, from its files through the marker and the database to the daemon's forecast."""

from pathlib import Path

from eaco_slurm.api import marker
from eaco_slurm.core.model import Signature
from eaco_slurm.core.predict.records import Run
from eaco_slurm.history import queries
from eaco_slurm.signature import sketch
from tests.submit.test_named_files import known


def test_a_stored_run_vouches_until_its_config_is_edited(daemon, tmp_path, monkeypatch):
    def ask(config):
        Path("a.yaml").write_text(config)
        job = known("train --config a.yaml")
        question = {"exact": job.exact, "workload": job.workload, "gpus": 1, "traits": job.traits}
        return job, daemon.call("/v1/forecast", question, "user1")["forecast"]

    monkeypatch.chdir(tmp_path)
    job, _ = ask("batch: 32\nseed: 1")
    traits = marker.find(marker.Marker(job.exact, job.workload, traits=job.traits).word()).traits
    run = Run(Signature("user1", job.exact, job.workload, "", traits), 1, "v100", 100, 20, 4000)
    daemon.cycle.database.write([queries.lesson_row("1", 1, run)])
    (stored,) = queries.lessons(daemon.cycle.database)
    daemon.cycle.policy.learn(stored)

    _, forecast = ask("batch: 32\nseed: 2")
    assert (forecast["match"], forecast["peak_memory_mib"], forecast["peak_is_sure"]) == ("exact", 4000, True)
    job, forecast = ask("batch: 64\nseed: 2")
    assert (forecast["match"], forecast["shares"]) == ("none", False)
    assert sketch.difference(job.places, job.words, forecast["nearest"]) == "the file 'a.yaml'"
