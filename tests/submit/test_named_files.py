"""What a job's files and its folder add to its signature."""

import errno
import os
import subprocess
from pathlib import Path

import pytest

from eaco_slurm.core.predict.workload_runs import are_alike
from eaco_slurm.signature import options, sketch
from eaco_slurm.signature.submit_line import signed
from eaco_slurm.submit import request
from eaco_slurm.submit.recognition import Recogniser

SAME, LONGER, DOUBTFUL, OTHER = "the same", "of another length", "vouches with ample headroom", "does not vouch"
MIB = 1 << 20


def save(files):
    for name, content in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        with Path(name).open("wb") as file:
            if isinstance(content, int):
                file.truncate(content)
            else:
                file.write(content if isinstance(content, bytes) else content.encode())


def known(command, words="job.sh", tag=""):
    line, script = options.parse(["-G1", *words.split()]), f"#!/bin/bash\n{command}\n".encode()
    return Recogniser(line, script, tag, request.read(line, script, {})).finish(timeout_s=60)


def relation(one, other):
    if (one.workload, one.traits.files) != (other.workload, other.traits.files):
        return OTHER
    if not are_alike(one.traits, other.traits):
        return DOUBTFUL
    return SAME if (one.exact, one.traits.exact_files) == (other.exact, other.traits.exact_files) else LONGER


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))


@pytest.mark.parametrize(
    ("command", "name"),
    [
        ("train --config a.yaml", "a.yaml"),
        ("train --config=$HOME/a.json", "a.json"),
        ("train ~/a.toml", "a.toml"),
        ("train @args", "args"),
        ('train --workload "$(cat size.txt)"', "size.txt"),
        ("train `head -n 1 sizes.csv`", "sizes.csv"),
        ("read size <sizes; train $size", "sizes"),
        ('line=$(sed -n "${SLURM_ARRAY_TASK_ID}p" params.txt); train $line', "params.txt"),
        ('D=exp; C="${CONFIG:-a}.yaml"; cd $D && train -c "$C"', "exp/a.yaml"),
        ("train $SLURM_SUBMIT_DIR/c/${SLURM_ARRAY_TASK_ID}.yaml", "c/7.yaml"),
        ("cp a.yaml b.yaml; train b.yaml", "a.yaml"),
        ("cd $TMPDIR/x; python $(dirname $0)/train.py", "train.py"),
        ("srun torchrun --standalone -m pkg.train", "pkg/train.py"),
        ("source settings.env; train", "settings.env"),
        ("bash inner.sh", "b.yaml"),
        ("python main.py", "nets/deep.py"),
        ("python main.py", "own.yaml"),
        ("train --config child.yaml", "base.yaml"),
        ("python app.py", "conf/config.yaml"),
        ("python app.py", "conf/data/small.yaml"),
        ("python app.py model=wide", "conf/model/wide.yaml"),
    ],
)
def test_an_edit_of_a_named_file_makes_a_new_workload(command, name):
    save(
        {
            "inner.sh": "train --config b.yaml",
            "main.py": "import os\nfrom nets import deep\nload('own.yaml')",
            "child.yaml": "_base_: ./base.yaml",
            "app.py": "@hydra.main(config_path='conf', config_name='config')",
            "conf/config.yaml": "defaults:\n  - data: small",
        }
    )
    save({name: "batch=32"})
    before = known(command)
    save({name: "batch=64"})
    assert relation(before, known(command)) == OTHER
    assert name.removeprefix("exp/") in before.files


@pytest.mark.parametrize(
    ("name", "one", "other", "expected"),
    [
        ("a.yaml", "batch: 3\nseed: 1\nio:\n  out_dir: a", "# new\nio:\n    out_dir: b\n\nseed: 2\nbatch: 3 # x", SAME),
        ("a.yaml", "model: 'vgg'\nbatch: 3\n", b'\xef\xbb\xbfmodel: "vgg"\r\nbatch: 3\r\n', SAME),
        ("a.yaml", "optimizer:\n  lr: 0.1\nepochs: 3", "optimizer:\n  lr: 1e-3\nepochs: 9", LONGER),
        ("a.yaml", "description: a first try", "description: the same, again", SAME),
        ("a.yaml", "name: first", "name: second", DOUBTFUL),
        ("a.yaml", "model:\n  name: bert", "model:\n  name: gpt", OTHER),
        ("a.yaml", "model:\n  iters: 12", "model:\n  iters: 32", OTHER),
        ("a.yaml", "a:\n  size: 1\nb:\n  size: 2", "a:\n  size: 2\nb:\n  size: 1", OTHER),
        ("a.yaml", "layers:\n- size: 1\n- size: 2", "layers:\n- size: 2\n- size: 1", OTHER),
        ("a.yaml", "sizes:\n  - 8\n  - 8", "sizes:\n  - 8", OTHER),
        ("a.json", '{"batch": 3, "seed": 1}', '{\n "seed": 2,\n "batch": 3\n}', SAME),
        ("a.toml", "[run]\nseed = 1\nbatch = 3", "run = {batch = 3, seed = 2}", SAME),
        ("a.ini", "[a]\nseed = 1\nbatch = 3", "; why\n[a]\nbatch=3\nseed=2", SAME),
        ("a.txt", "--batch 3 --seed 1", "--batch 3 --seed 2\n--batch 3 --seed 3\n", SAME),
        ("a.txt", "out=/a batch=3", "out=/a batch=4", OTHER),
        ("a.sh", "python train.py", "echo start\npython -u train.py # now", SAME),
        ("a.py", "f('a', 1)", '"""Doc."""\n# why\nf(\n    "a",\n    1,\n)\n\nprint(f"{x.item():.2f} (s)",\n 2)', SAME),
        ("a.py", "SEED = 1\nf(out_dir='a')\nmanual_seed(1)", "SEED = 2\nf(out_dir='b')\nmanual_seed(2)", SAME),
        (
            "a.py",
            "p.add_argument('--lr', default=0.1, help='a')",
            "p.add_argument('--lr', default=1, help='b')",
            LONGER,
        ),
        ("a.py", "epochs: int = 3", "epochs: int = 30", LONGER),
        ("a.py", "p.add_argument('--batch', default=1)", "p.add_argument('--batch', default=2)", OTHER),
        ("a.py", "print(fit(batch=1))", "print(fit(batch=2))", OTHER),
        ("a.py", "Linear(out=10)", "Linear(out=1000)", OTHER),
        ("a.py", "f('#', 1)", "f('#', 2)", OTHER),
        ("a.py", "c = '''\nbatch: 1'''", "c = '''\nbatch: 2'''", OTHER),
        ("a.py", "with a:\n  f()\n  g()", "with a:\n  f()\ng()", OTHER),
        ("model.pth", 300 * MIB, 300 * MIB + 999, SAME),
        ("model.pth", 300 * MIB, 2400 * MIB, OTHER),
        ("last.pt", 300 * MIB, 2400 * MIB, DOUBTFUL),
        ("data.tar", 1 << 40, 1 << 41, DOUBTFUL),
        ("results.json", "1", "2", SAME),
    ],
)
def test_only_edits_that_can_matter_count(name, one, other, expected):
    save({name: one})
    before = known(f"run {name}")
    save({name: other})
    assert relation(before, known(f"run {name}")) == expected


def test_what_the_job_writes_does_not_count():
    command = "train --log-file a.txt --resume b.pt --metrics c.json >d.txt; echo x >e.yaml; test e.yaml d.txt"
    before = known(command)
    save({"a.txt": "1", "b.pt": 9 * MIB, "c.json": "1", "d.txt": "1", "e.yaml": "x"})
    assert relation(before, known(command)) == SAME


@pytest.mark.parametrize(
    ("command", "one", "other", "expected"),
    [
        ('train "$@"', "--checkpoint bert.pth", "--checkpoint gpt.pth", DOUBTFUL),
        ('train "$@"', "--checkpoint a/epoch1.pth", "--checkpoint b/epoch2.pth", SAME),
        ('train --name "$1"', "first", "second", DOUBTFUL),
        ('train -s "$1"', "1", "2", DOUBTFUL),
        ("python train.py -s $1 --name $2", "1 first", "2 second", SAME),
    ],
)
def test_a_value_that_may_be_a_label_vouches_with_ample_headroom(command, one, other, expected):
    save({"train.py": 'p.add_argument("-s", "--seed", type=int)\np.add_argument("--name", help="name of the run")'})
    assert relation(known(command, f"job.sh {one}"), known(command, f"job.sh {other}")) == expected


def test_another_folder_vouches_only_with_the_same_files_and_ample_headroom():
    save({"train.py": "fit(1)", "copy/train.py": "fit(1)", "other/train.py": "fit(2)"})
    here = known("python train.py")
    assert relation(here, known("python train.py", "--chdir copy job.sh")) == DOUBTFUL
    os.chdir("other")
    assert relation(here, known("python train.py")) == OTHER
    assert known("python train.py", tag="t").traits.files == ""


@pytest.mark.parametrize(
    ("command", "lines", "uncertain"),
    [
        ("train --seed $SLURM_ARRAY_TASK_ID", "", False),
        ("train $(sed -n ${SLURM_ARRAY_TASK_ID}p list)", "--batch 1 --lr 1\n--batch 1 --lr 2", False),
        ("train $(sed -n ${SLURM_ARRAY_TASK_ID}p list)", "--batch 1\n--batch 2", True),
        ("M=(vgg alexnet); train ${M[$SLURM_ARRAY_TASK_ID]}", "", True),
        ("python absent.py", "", True),
    ],
)
def test_a_job_is_uncertain_if_its_tasks_differ_or_its_program_is_elsewhere(command, lines, uncertain):
    save({"list": lines})
    assert known(command, "--array 1-2 job.sh").traits.uncertain == uncertain


def test_pipes_devices_loops_and_huge_files_are_not_read():
    os.mkfifo("pipe.txt")
    Path("loop.txt").symlink_to("loop.txt")
    save({"huge.yaml": 1 << 40, "self.sh": "bash self.sh", "binary": bytes(range(256))})
    found = known("cat pipe.txt loop.txt /dev/zero /dev/stdin binary | train huge.yaml self.sh")
    assert (found.files, found.doubt) == (("binary", "huge.yaml", "self.sh"), "")


@pytest.mark.parametrize("call", ["stat", "fork"])
def test_a_stale_mount_or_a_limit_on_processes_leaves_the_job_uncertain(monkeypatch, call):
    def fail(*_):
        raise OSError(errno.ESTALE, "")

    with monkeypatch.context() as patch:
        known("train")  # all modules are loaded
        patch.setattr(os, call, fail)
        found = known("train a.txt")
    assert found.traits.uncertain


def test_a_hung_file_system_holds_up_neither_sbatch_nor_its_caller(login):
    """The reader outlives its kill, as one in an uninterruptible call does, until the test lets it go."""
    os.mkfifo("gate")
    login.configure("timeout_s = 1")
    hang = "os.kill = lambda *_: None; os.stat = lambda path, real=os.stat, **more: "
    hang += "open('gate').read() if str(path).endswith('hung.yaml') else real(path, **more)"
    try:
        call = login.submit("-G1", "--wrap=train hung.yaml", env={"FAULT": hang})
    finally:
        subprocess.run(["sh", "-c", ": >gate"], timeout=30)
    assert call.marker.traits.uncertain


def test_explain_says_what_differs_from_the_nearest_run(login):
    save({"a.yaml": "batch: 1"})
    nearest = login.submit("-G1", "--wrap=train a.yaml --model vgg").marker.traits.sketch
    login.daemon.answer["forecast"] |= {"nearest": nearest, "peak_is_sure": False}
    save({"a.yaml": "batch: 2"})
    told = login.run("--eaco-explain", "-G1", "--wrap=train a.yaml --model alexnet").stdout.decode()
    assert "differs in     the file 'a.yaml', '--model alexnet' (from your nearest run)\n" in told
    assert "headroom       ample, until" in told
    assert "files          a.yaml\n" in told


def test_a_plain_run_is_compared_by_its_words_alone():
    save({"a.yaml": "batch: 1"})
    *_, traits = signed(b"#!/bin/bash\ntrain a.yaml --fp16 --batch 1\n", "sbatch job.sh")
    for words, difference in ("--fp16 --batch 2", "'--batch 2'"), ("--batch 1", "that run had 1 more word or file"):
        job = known(f"train a.yaml {words}")
        assert sketch.difference(job.places, job.words, traits.sketch) == difference


def test_the_reader_that_started_early_is_not_used_for_another_script(login):
    """As when the file is saved again while the wrapper loads."""
    login.script("#SBATCH -G1", "train other.txt")
    save({"other.txt": "vgg"})
    expected = login.submit("job.sh").marker
    swap = "from eaco_slurm.submit import script; texts = [b'#!/bin/sh\\n#SBATCH -G1\\ntrain']; read = script.read; "
    swap += "script.read = lambda line: texts.pop() if texts else read(line)"
    assert login.submit("job.sh", env={"FAULT": swap}).marker == expected
