import json
import os

from eaco_slurm.agent.progress.log_marks import LogMarks
from tests.agent.rig import step
from tests.emulator.rig import until


def test_only_what_a_job_has_outlived_by_two_samples_is_marked(tmp_path):
    marks, seen = LogMarks(tmp_path), []
    for size in range(10, 90, 10):
        marks.update({7: {"/log": size}, 8: {}}, at_work={7, 8})
        seen.append(json.loads((tmp_path / "logs/7").read_text())["/log"])
    assert seen == [0, 0, 0, 0, 0, 0, 50, 50]
    assert [path.name for path in (tmp_path / "logs").iterdir()] == ["7"]


def test_a_job_that_only_holds_its_context_outlives_nothing(tmp_path):
    marks = LogMarks(tmp_path)
    for _ in range(20):
        marks.update({7: {"/log": 10}}, at_work=())
    assert json.loads((tmp_path / "logs/7").read_text()) == {"/log": 0}


def test_old_marks_of_jobs_that_are_gone_are_dropped(tmp_path):
    (tmp_path / "logs").mkdir()
    for job in "678":
        (tmp_path / "logs" / job).touch()
    for job in "67":
        os.utime(tmp_path / "logs" / job, (0, 0))
    LogMarks(tmp_path).update({7: {}}, at_work={7})
    assert sorted(path.name for path in (tmp_path / "logs").iterdir()) == ["7", "8"]


def test_the_agent_finds_a_redirected_log(node):
    node.start_agent()
    log, marks = node.folder / "train.log", node.state_dir / "logs/7"
    step(node.emulator, "7.batch", f"env CUDA_VISIBLE_DEVICES=0 train --workload alexnet --seconds 600 >{log} 2>&1")
    outlived = until(lambda: marks.exists() and json.loads(marks.read_text())[str(log)])
    assert 0 < outlived <= log.stat().st_size
