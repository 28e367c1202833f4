import os
import time

import pytest

from eaco_slurm.slurm.array_dependants import on_tasks
from eaco_slurm.slurm.job_logs import TAIL_BYTES, JobLogs, take_marks

NOBODY = 65534


def own(*paths, outlived=None):
    return JobLogs(os.getuid(), os.getgid(), list(map(str, paths)), outlived or {})


def test_only_the_end_of_a_file_of_this_try_is_read(tmp_path):
    (tmp_path / "long").write_bytes(b"x" * TAIL_BYTES + b"\xffend")
    (tmp_path / "old").write_text("an earlier job's error")
    os.utime(tmp_path / "old", (0, 0))
    os.mkfifo(tmp_path / "fifo")

    long, *rest = own(*(tmp_path / name for name in ("long", "old", "fifo", "gone"))).ends(int(time.time()), True)

    assert (len(long), long[-3:], rest) == (TAIL_BYTES, "end", ["", "", ""])


def test_what_the_job_has_outlived_is_passed_over(tmp_path):
    (tmp_path / "log").write_text("caught\nfatal\n")
    (tmp_path / "link").symlink_to("log")
    (tmp_path / "logs").mkdir()
    (tmp_path / "logs/7").write_text(f'{{"{tmp_path}/log": 7}}')
    logs = own(tmp_path / "link", outlived=take_marks(str(tmp_path), 7))

    assert (logs.ends(0, whole=False), logs.ends(0, whole=True)) == (["fatal\n"], ["caught\nfatal\n"])
    assert take_marks(str(tmp_path), 7) == {}


@pytest.mark.parametrize("before", ["text\n", "text"])
def test_a_line_is_a_line_of_its_own(tmp_path, before):
    (tmp_path / "log").write_text(before)
    own(tmp_path / "log").append("why")
    assert (tmp_path / "log").read_text() == "text\nwhy\n"


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can take another user's rights")
def test_a_file_that_its_owner_may_not_touch_is_left_alone(tmp_path):
    (tmp_path / "roots").write_text("private\n")
    (tmp_path / "roots").chmod(0o660)
    logs = JobLogs(NOBODY, NOBODY, [str(tmp_path / "roots")], {})

    logs.append("why")

    assert (logs.ends(0, whole=True), (tmp_path / "roots").read_text()) == ([""], "private\n")


@pytest.mark.parametrize(
    ("dependency", "mended"),
    [
        ("afterok:7_*(unfulfilled)", "afterok:7_1,afterok:7_4"),
        ("afternotok:7_*(unfulfilled)", "afternotok:7_1?afternotok:7_4"),
        ("afterok:17_*(unfulfilled),afterok:7_*(unfulfilled)", "afterok:17_*,afterok:7_1,afterok:7_4"),
        ("afterok:7_*(unfulfilled)?afterany:9(unfulfilled)", None),
    ],
)
def test_a_dependency_on_an_array_becomes_one_on_its_tasks(dependency, mended):
    assert on_tasks(dependency, 7, ["1", "4"]) == mended
