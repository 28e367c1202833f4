import json
import re

import pytest

from eaco_slurm.errors import EacoError
from eaco_slurm.sim.folder import read_scenario


def test_the_table_the_schedule_and_the_page(small, simulate, tmp_path):
    result = simulate(small, "--schedule", tmp_path / "s.csv", "--html", tmp_path / "p.html")
    assert "simulated" in result.stdout and "simulating eaco" in result.stderr
    assert [line.split()[0] for line in result.stdout.splitlines()[3:]] == ["fifo", "fifo-packed", "gandiva", "eaco"]
    assert (tmp_path / "s.csv").read_text().startswith("job,node,gpus,start_s,end_s,state,ending\n1,0,0+1+2+3+")
    assert (tmp_path / "p.html").read_text().count("<polyline") == 3 * 4


def test_json_holds_only_the_chosen_policies_against_fifo(small, simulate):
    [row] = json.loads(simulate(small, "--policy", "EACO", "--json").stdout)["policies"]
    assert row["policy"] == "eaco" and row["energy_saved_pct"] > 10


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["nowhere"], "nowhere is not a folder"),
        (["--schedule", "/nowhere/s.csv"], "cannot write /nowhere/s.csv"),
        (["--fields", "JobID"], "need --sacct"),
        (["--sacct", "nowhere"], "cannot read nowhere"),
        (["--policy", "fifo", "--policy", "gandiva", "--schedule", "s.csv"], "one policy's schedule"),
    ],
)
def test_a_wrong_call_is_refused_before_anything_runs(arguments, message, simulate):
    result = simulate(*arguments)
    assert result.exit_code and message in result.stderr and "simulating" not in result.stderr


@pytest.mark.parametrize(
    "resave",
    [
        lambda text: b"\xef\xbb\xbf" + text.replace("\n", "\r\n").encode(),
        lambda text: text.replace(",", "\t").encode("utf-16"),
        lambda text: text.replace(",", ";").replace(".", ",").encode(),
        lambda text: ("Exported today\n\n" + text.replace("\n", "\n,,\n")).encode(),
        lambda text: (text[: text.index("\n")].upper().replace(",", " , ") + text[text.index("\n") :]).encode(),
    ],
)
def test_files_as_spreadsheets_save_them_read_the_same(resave, small):
    before = read_scenario(small)
    for file in small.glob("*.csv"):
        file.write_bytes(resave(file.read_text()))
    assert read_scenario(small) == before


@pytest.mark.parametrize(
    ("file", "old", "new", "message"),
    [
        ("jobs.csv", "2,863", "1,863", "jobs.csv, line 3: job 1 is listed twice"),
        ("jobs.csv", "2,863", "2,soon", "jobs.csv, line 3: submit_s is 'soon'"),
        ("jobs.csv", "2,863", "2,nan", "jobs.csv, line 3: submit_s is 'nan'"),
        ("jobs.csv", "2,863", '2,"1,863"', "jobs.csv, line 3: submit_s is '1,863'"),
        ("jobs.csv", "2,863", "2,8,63", "jobs.csv, line 3: 10 values where the header has 9"),
        ("jobs.csv", "vgg16,8", "vgg16,513", "jobs.csv, line 3: gpus is 513, but must be at most 512"),
        ("jobs.csv", "130068,vgg16", "130068,vgg", "jobs.csv, line 3: the workload 'vgg' is not in workloads.csv"),
        ("jobs.csv", "duration_s", "length", "jobs.csv, line 1: the header lacks duration_s"),
        ("workloads.csv", "1380", "99999", "workloads.csv, line 2: mem_peak_mib is 99999"),
        ("sets.csv", "0.966+0.966", "0.966", "sets.csv, line 2: 1 speeds for 2 workloads"),
        ("cluster.toml", "= 45", '= "45"', "cluster.toml, line 4: gpu_idle_w must be a number"),
        ("cluster.toml", "gpu_idle_w", "idle", "cluster.toml, line 4: unknown key 'idle'"),
        ("cluster.toml", "nodes = 64", "", "cluster.toml, line 7: the file ends without nodes"),
        ("cluster.toml", "= 45", "= ", "at line 4"),
    ],
)
def test_a_malformed_scenario_is_refused_with_file_line_and_cause(file, old, new, message, small):
    (small / file).write_text((small / file).read_text().replace(old, new, 1))
    with pytest.raises(EacoError, match=re.escape(message)):
        read_scenario(small)


def test_a_point_that_may_part_thousands_is_not_guessed_at(small):
    jobs = small / "jobs.csv"
    jobs.write_text(jobs.read_text().replace(",", ";").replace(";4237;", ";4.237;"))
    with pytest.raises(EacoError, match=r"line 4: submit_s is '4\.237', which may mean thousands"):
        read_scenario(small)
