import json
import random
import re

import pytest

from eaco_slurm.errors import EacoError
from eaco_slurm.slurm.formats.dumps import read_dump

HEADER = "JobID|User|JobName|Account|Start|End|Elapsed|State|Timelimit|AllocTRES"
ROWS = """\
1|user1|a|b|lab|2025-01-01T00:00:00|2025-01-02T01:00:00|1-01:00:00|COMPLETED|2-00:00:00|gres/gpu:v100=8,gres/gpu=8,node=2
1.batch||batch|lab|2025-01-01T00:00:00|2025-01-02T01:00:00|1-01:00:00|COMPLETED||gres/gpu=4,node=1
2_7|user2|run|lab|2025-01-01T01:00:00|Unknown|30:00|RUNNING|UNLIMITED|gres/gpu:a100=1,gres/gpumem=9G,node=1
3_[1-9%2]|user2|run|lab|None|2025-01-01T02:00:00|00:00:00|CANCELLED by 7|Partition_Limit|
4|user2|cpu|lab|2025-01-01T01:00:00|2025-01-01T01:00:09|00:00:09|FAILED|01:00:00|cpu=1,node=1
"""
ENTRY = {
    "job_id": 5,
    "user": "user1",
    "state": {"current": ["COMPLETED"]},
    "time": {"start": 100, "end": 160, "elapsed": 60, "limit": {"set": True, "infinite": False, "number": 5}},
    "tres": {"allocated": [{"type": "gres", "name": "gpu", "count": 2}]},
}
SONAR_FIELDS = (
    "JobID,JobIDRaw,User,Account,State,Start,End,AveCPU,AveDiskRead,AveDiskWrite,AveRSS,AveVMSize,ElapsedRaw,ExitCode,"
    "Layout,MaxRSS,MaxVMSize,MinCPU,ReqCPUS,ReqMem,ReqNodes,Reservation,Submit,Suspended,SystemCPU,TimelimitRaw,"
    "UserCPU,NodeList,Partition,AllocTRES,Priority,JobName"
)


@pytest.fixture
def dump(tmp_path):
    def write(text):
        (tmp_path / "dump").write_text(text)
        return tmp_path / "dump"

    return write


def test_steps_running_jobs_jobs_that_never_started_and_bars_in_names(dump):
    jobs = read_dump(dump(f"{HEADER}\n{ROWS}"))
    assert [(job.id, job.name, job.state, job.gpus, job.nodes, job.elapsed_s, job.time_limit_s) for job in jobs] == [
        ("1", "a|b", "COMPLETED", 8, 2, 90000, 172800),
        ("2_7", "run", "RUNNING", 1, 1, 1800, None),
        ("3_[1-9%2]", "run", "CANCELLED", 0, 1, 0, None),
        ("4", "cpu", "FAILED", 0, 1, 9, 3600),
    ]
    assert (jobs[1].start_s - jobs[0].start_s, jobs[1].end_s, jobs[2].start_s) == (3600, None, None)


def test_other_forms_of_the_same_dump_read_the_same(dump):
    jobs = read_dump(dump(f"{HEADER}\n{ROWS}"))
    assert read_dump(dump(ROWS), HEADER.replace("|", ",").replace("JobName", "jobname%40")) == jobs
    assert (
        read_dump(dump(f"\ufeffJanuary\n\n{HEADER.upper()}\n{ROWS}\n{HEADER.upper()}\n".replace("\n", "\r\n"))) == jobs
    )
    assert read_dump(dump(f"{HEADER}\n{ROWS}".replace("\n", "|\n"))) == jobs


def test_a_dump_with_another_delimiter(dump):
    text = f"{HEADER}\n{ROWS}".replace("a|b", "ab")
    assert read_dump(dump(text.replace("|", ";"))) == read_dump(dump(text))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
@pytest.mark.parametrize("text", [f"{HEADER}\n{ROWS}", json.dumps({"jobs": [ENTRY]})], ids=["parsable", "json"])
def test_a_dump_saved_by_windows_reads_the_same(text, encoding, dump, caplog):
    path = dump(text.replace("user1", "jürgen"))
    jobs = read_dump(path)
    path.write_text(path.read_text(), encoding=encoding, newline="\r\n")
    assert read_dump(path) == jobs
    assert not caplog.text


def test_a_name_that_is_not_utf8_is_warned_of_and_the_rest_is_read(dump, caplog):
    path = dump("")
    path.write_text(f"{HEADER}\n{ROWS}".replace("cpu|lab", "müsli|lab"), encoding="cp1252")
    assert [job.name for job in read_dump(path)] == ["a|b", "run", "run", "m\ufffdsli"]
    assert "dump, line 6: letters that are not UTF-8 are lost" in caplog.text


def test_json(dump):
    [job] = read_dump(dump(json.dumps({"jobs": [ENTRY]})))
    assert (job.id, job.gpus, job.state, job.elapsed_s, job.time_limit_s) == ("5", 2, "COMPLETED", 60, 300)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "line 1: the file is empty"),
        (ROWS, "line 1: no header"),
        ("\x1f\x8b\x08\0", "line 1: this is not a text file"),
        (f"{HEADER}\n{ROWS}".replace("a|b", '"ab').replace("|", ";"), "line 2: a quote is not closed"),
        (f"{HEADER}\n{ROWS.splitlines()[1]}", "line 2: every JobID has a dot"),
        (HEADER.replace("AllocTRES", "NCPUS"), "line 1: the field AllocTRES is missing"),
        (f"{HEADER}\n{ROWS}5|user2", "line 7: 2 values where 10 are expected"),
        (f"{HEADER}\n{ROWS}".replace("30:00", "long"), "line 4: Elapsed is 'long'"),
        (f"{HEADER}\n{ROWS}".replace("2025-01-01T01:00:00", "01/02/2025"), "line 4: Start is '01/02/2025'"),
        ('{"jobs": [\n{', "line 2: not valid JSON"),
        (f'{{"jobs": [{json.dumps(ENTRY)},\n\n{{}}]}}', "line 3: job number 2 has no 'time'"),
    ],
)
def test_a_malformed_dump_is_refused_with_file_line_and_cause(text, message, dump):
    with pytest.raises(EacoError, match=re.escape(f"dump, {message}")):
        read_dump(dump(text))


@pytest.mark.parametrize("text", [f"{HEADER}\n{ROWS}", json.dumps({"jobs": [ENTRY, ENTRY]})], ids=["parsable", "json"])
def test_a_damaged_dump_is_read_or_refused_and_never_crashes(text, dump):
    draw, refused = random.Random(0), 0
    for _ in range(400):
        at = draw.randrange(len(text))
        junk = draw.choice(["", "|", "\n", "-", "9" * 400, "²", "null", "[]", '"', "{}", "1e999"])
        try:
            read_dump(dump(text[:at] + junk + text[at + draw.randint(0, 4) :]))
        except EacoError as error:
            refused += 1
            assert ", line " in str(error)
    assert refused > 50


def test_a_replay_gives_a_range_and_says_what_it_assumed(dump, simulate):
    rows = (
        f"{n}|user1|model{n % 8}|lab|2025-01-01T{n // 2:02}:{n % 2}0:00|Unknown|10:00:00|RUNNING|12:00:00|gres/gpu=4"
        for n in range(40)
    )
    path = dump("\n".join([HEADER, *rows]))
    heavy, light = json.loads(simulate("--sacct", path, "--json", "--policy", "eaco").stdout)["policies"]
    assert 0 <= heavy["energy_saved_pct"] < light["energy_saved_pct"] > light["idling_energy_saved_pct"] > 0
    text = simulate("--sacct", path).stdout
    assert "if empty nodes sleep" in text and "Assumed:" in text


def test_a_dump_without_gpu_jobs_says_so(dump, simulate):
    assert "none of its 1 jobs ran on a GPU" in simulate("--sacct", dump(f"{HEADER}\n{ROWS.splitlines()[-1]}")).stderr


def test_real_dumps_of_other_sites(shared, simulate):
    samples = sorted((shared / "sacct-samples").iterdir())
    assert samples
    for sample in samples:
        fields = SONAR_FIELDS if sample.suffix == ".txt" else None
        assert any(job.gpus for job in read_dump(sample, fields))
    assert simulate("--sacct", samples[-1], "--fields", SONAR_FIELDS).exit_code == 0
