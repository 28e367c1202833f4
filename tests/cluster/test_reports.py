"""What a researcher reads of jobs that really shared."""

import csv
import io
import json
import os

from tests.cluster.harness import train, wait_for

NAME = "=1+1<script>"
SCRAPE = "import urllib.request as r; print(r.urlopen('http://daemon:6830/metrics').read().decode())"


def test_a_shared_job_is_explained_shown_and_reported(cluster):
    options = f"--gres=gpu:1 -J '{NAME}' --eaco-tag reports-{os.urandom(3).hex()}"
    host = cluster.submit(train("alexnet", 300), options)
    wait_for(lambda: "can share" in cluster.sh(f"eaco-sbatch --eaco-explain {options} --wrap true"), "its readings")
    guest = cluster.submit(train("alexnet", 300), options)
    assert cluster.gpus_of(guest) == cluster.gpus_of(host)

    story = wait_for(lambda: "It shared" in (text := cluster.sh(f"eaco explain {guest}")) and text, "its company")
    for words in ("Predicted", f"beside {host}", "within its budget", "It can still lose"):
        assert words in story
    assert f"{guest} user1 {NAME} (guest, slack " in cluster.sh("eaco status")
    assert b"knows no job" in cluster.run("eaco", "explain", guest, user="user2").stderr
    assert 'eaco_gpus{state="shared"} 1.0' in cluster.sh(f'/opt/eaco/bin/python -c "{SCRAPE}"')

    cluster.sh(f"scancel {host} {guest}")
    assert cluster.report(host, guest)[host]["shared_with"] == [guest]
    rows = list(csv.DictReader(io.StringIO(cluster.sh(f"eaco report {host} {guest} --format csv"))))
    assert [(row["name"], float(row["gpu_energy_j"]) > 0) for row in rows] == [(f"'{NAME}", True)] * 2
    assert json.loads(cluster.sh("eaco report --by day --json", user="root"))["nodes"]["busy_s"] > 0
    assert "Observed against predicted" in cluster.sh(f"eaco report {host} {guest} --format html")
