import time

import pytest

from eaco_slurm.signature import digests, digests_of_command, former_digests, options
from eaco_slurm.signature.directives import WRAP_HEAD
from eaco_slurm.signature.job_names import telling_name
from tests.submit.plain import digests_of_submitted

UUIDS = "0b1f6c1e-7a52-4d0e-9c11-3f2a8d9e4b70", "f4d3a2b1-0c9e-4f87-a6b5-123456abcdef"
SUBMITIT = "srun --output /x/%j_log.out python -u -m submitit.core._submit /x/{}/.submitit/%j"


def script(text):
    return f"#!/bin/bash\n{text}\n".encode()


def of(text, arguments="", tag=""):
    return digests(script(text), arguments.split(), tag)


@pytest.mark.parametrize(
    ("template", "one", "other"),
    [
        ("train --workload alexnet --seconds 30 {}", "", "--seed 4"),
        ("train {}", "--seed=1", "--seed -2"),
        ("train --verbose trainer.seed={}", 1, 2),
        ("export SEED={}\ntrain --seed $SEED", 1, 2),
        ('bash -c "train --random_state {}"', 1, 2),
        ('ARGS="--seed {}"; train $ARGS', 1, 2),
        ("train --fold {0} --task-id {0}", 1, 2),
        ("train --output_dir {0} --log-file {0}.log hydra.run.dir={0} -o {0}", "/a/x", "b/y"),
        ("train --checkpoint {0}/last.pt --ckpt-dir {0} --resume {0}/9.pt", "/a/x", "/b/y"),
        ("train --run-name {0} --wandb_project {0}", "a", "b"),
        ("OUT={}\nmkdir -p $OUT\ntrain --out $OUT\ncp last.pt $OUT", "/a", "/b"),
        ("mkdir -p {0}; train >{0}/log 2>&1; test | tee -a {0}/test.txt", "/a", "/b"),
        ("cd /scratch/{0} && python /code/{0}/train.py", "2025-01-31_10-00-00", "2026-12-01_23-59-59"),
        ("cd /scratch/{}", "run1", "run22"),
        ("cd /tmp/{}", "tmpab12cd_x", "tmp.Zx81kQpw0a"),
        ("train --id {}", *UUIDS),
        ("train # it's {}", "one", "other"),
        ("{}\ntrain", "#SBATCH -t 5 --export=ALL\n#EACO --exclusive", "#SBATCH -G2"),
        ("train{}--batch 3", " ", " \\\n\t  "),
        ('echo "{}"; train && echo "{{}} $(date) > $((1 + 2))" >&2', "it's | on", "a; b"),
        ("{}\ntrain", "", "nvidia-smi -L | grep GPU; hostname; env | sort; git log -1; set -euo pipefail; nvcc -V"),
        ("{}\ntrain", "", "nvidia-smi --query-gpu=memory.used --format=csv -l 5 > gpu.csv &"),
        ("train\n{}", "", 'if [ $? -ne 0 ]; then\n  echo failed >> "$LOG"\n  exit 1\nfi'),
        ("{0}\ntrain\n{0}", "", 'now=$(date +%s); echo "at $now"'),
        ("{} train.py", "python", "time PYTHONUNBUFFERED=1 python3 -u"),
        ("{}\ntrain", "", "export WANDB_MODE=offline NCCL_DEBUG=INFO"),
        ("train {}", "", "--verbose --log-interval 5 2>&1 | tee train.log"),
        ("train {}", "--model vgg --batch 3 --fp16", "--fp16 --batch=3 --model vgg"),
        ("train --data {}", "$DATA/x", '"${DATA}/x"'),
        ("train --name {}", "baseline", "second-try"),
        ("train -s {}", 1, 1234),
    ],
)
def test_runs_of_one_command_match_exactly(template, one, other):
    assert of(template.format(one)) == of(template.format(other))


@pytest.mark.parametrize(
    "change",
    [
        "--seconds 9",
        "--num_train_epochs=3",
        "trainer.max_steps=1_000",
        "+optim.lr=3e-4",
        "--weight-decay .1",
        "EPOCHS=2",
    ],
)
def test_length_and_tuning_change_only_the_exact_digest(change):
    (exact, workload), (other_exact, other_workload) = of("train"), of(f"train {change}")
    assert exact != other_exact
    assert workload == other_workload


@pytest.mark.parametrize(
    ("template", "one", "other"),
    [
        ("train --workload {}", "resnet18", "resnet50"),
        ("train --batch-size {}", 32, 64),
        ("train {}", "", "--fp16"),
        ("python {}.py", "a/train", "b/train"),
        ("python {}.py", "run1", "run2"),
        ("train --config {}/train.yaml", "run1", "run2"),
        ("train --config {}.json", *UUIDS),
        ("train --model /models/{}/final", "llama-7b", "llama-70b"),
        ("train --ckpt_dir /models/{}/", "llama-7b", "llama-70b"),
        ("train --checkpoint {}", "bert", "gpt2"),
        ("train --data-dir /data/{}", "cifar", "imagenet"),
        ("train --output-size {0} ", 10, 1000),
        ("train --output {}", 10, 1000),
        ("train --gradient_accumulation_steps {}", 1, 8),
        ("train --gradient_checkpointing {}", "true", "false"),
        ("train diffusion.steps={}", 10, 1000),
        ("train --log {}", "vgg", "alexnet"),
        ("train --save {}.yaml", "vgg", "alexnet"),
        ("train --seed --batch {}", 1, 2),
        ("train --prompt 'a # b' --batch {}", 1, 2),
        ("train ${{#A}} --batch {}", 1, 2),
        ("RUN_NAME={}\ntrain --config configs/$RUN_NAME.yaml", "vgg", "alexnet"),
        ("echo 'batch: {}' >config.yaml", 1, 2),
        ("#SBATCH --export=ALL,SIZES=64,{}\ntrain", 1, 2),
        ("echo {} | train", "vgg", "alexnet"),
        ("echo {} | tee size.txt; train", "vgg", "alexnet"),
        ('echo {} >"$SIZES"; train', "vgg", "alexnet"),
        ('echo "loss $(python train.py --batch {})"', 1, 2),
        ("pick() {{\n echo {}\n}}\ntrain --model $(pick)", "vgg", "alexnet"),
        ("cat >a.yaml <<EOF\nbatch: {}\nEOF", 1, 2),
        ("python - <<EOF\ndf = load({})\nEOF", 1, 2),
        ("B=$(({} * 2)); train --batch $B", 1, 2),
        ("set -- {}; train $1", "vgg", "alexnet"),
        ("train a {} train b", ";", "&"),
        ("train {}", "--batch 1 --batch 2", "--batch 2 --batch 1"),
        ("train --verbose {}", "vgg", "alexnet"),
        ("train --num-envs 64 --num-steps {}", 128, 4096),
        ("train --checkpoint seg_vit_{}.pth", "b", "h"),
        ("train --name {}", "resnet18", "resnet152"),
        ("train model.name={}", "bert", "gpt"),
        ("NAME={}; train --model $NAME", "bert", "gpt"),
        ("train -s {}", 224, 512),
        (SUBMITIT, "2025-01-31/10-00-00", "2025-01-31/10-00-01"),
        ("bash /work/ab/{}/.command.sh", "0" * 32, "1" * 32),
        pytest.param("true\n" * 20_000 + "train --batch {}", 1, 2, id="far down"),
    ],
)
def test_what_may_change_memory_keeps_jobs_apart(template, one, other):
    assert not set(of(template.format(one))) & set(of(template.format(other)))


@pytest.mark.parametrize(
    ("text", "one", "other", "same"),
    [
        ('train "$@"', "--seed 1", "--seed 2", True),
        ('train "$@"', "vgg", "alexnet", False),
        ("echo run $2\ntrain --model $1 --seed ${2:-0}", "vgg 1", "vgg 2", True),
        ("train --model $1 --seed $2", "vgg 1", "alexnet 1", False),
        ("echo $1; train --seed $2", "first 1", "second 2", True),
        ("train --seed $1 --batch $1", "1", "2", False),
        ('train --seed $1 "$@"', "1", "2", False),
        ("train $1 --seed $2", "--batch 1 7", "--batch 2 7", False),
    ],
)
def test_arguments_count_by_their_use(text, one, other, same):
    assert (of(text, one)[1] == of(text, other)[1]) == same


@pytest.mark.parametrize(("name", "counts"), [("MODELPATH", True), ("CONFIG_KEY", True), ("PYTHONPATH", False)])
def test_a_variable_counts_unless_a_login_sets_it_or_it_is_only_echoed(name, counts):
    def differ(command):
        line = options.parse(["job.sh"])
        return len({digests_of_command(script(command), line, "", {name: value}) for value in "ab"}) == 2

    assert differ(f'tune --base "${name}"') == counts
    assert not differ(f"echo ${name}; tune")


def test_the_former_digests_are_those_that_release_6e2c59a_made():
    text = script('echo "$A"; python3 -u train.py --num-steps $1 --name x --checkpoint $MODELPATH/7b.pt -s 1 --lr 3')
    line, environment = options.parse(["--export=B,C=1", "job.sh", "128"]), {"A": "1", "B": "2", "MODELPATH": "m"}
    assert former_digests(text, line, "", environment) == (
        "efe85ad9f64761d07239ae66e1b53dc0",
        "1abd7b942df7fece4b7518ca664ba6a5",
    )


def test_a_tag_alone_names_the_workload():
    assert of("a", tag="t")[1] == of("b", tag="t")[1] != of("a")[1]
    assert len({of("a", tag="t")[0], of("b", tag="t")[0], of("a", tag="u")[0]}) == 3


def test_values_from_the_environment_count_if_the_job_reads_or_exports_them():
    def workload(words="job.sh", **environment):
        text = script("cd $HOME; train --model $MODEL --seed $SEED")
        return digests_of_command(text, options.parse(words.split()), "", environment)[1]

    assert workload() == workload(HOME="/h", SEED="3", OTHER="x")
    assert workload(MODEL="vgg") == workload("--export=ALL,MODEL=vgg job.sh") != workload(MODEL="alexnet")
    assert workload("--export=B job.sh", B="1") != workload("--export=B job.sh", B="2")
    assert workload(SBATCH_EXPORT="B=1") != workload(SBATCH_EXPORT="B=2")


@pytest.mark.parametrize(
    "words",
    [
        [],
        ["-G1", "--time", "5", "job", "--batch", "64"],
        ["--", "job.sh", "two words", "-J", "x"],
        ["-J", "my first job", "--export=ALL,B=64", "job.sh", "vgg"],
        ["--comment=see the wiki", "job.sh"],
        ["--export", "ARGS=--model vgg --mem 2,B=1", "job.sh"],
        ["--container-image", "a.sqsh", "job.sh", "vgg"],
        ["--wrap", "train --export=no -J x\n'two  lines'", "--export=B=64"],
        ["-J", "my job", "--wrap=train --batch 3", "--comment", "a b", "--export=B=64 C"],
    ],
)
def test_the_daemon_derives_the_wrappers_signature(words):
    line = options.parse(words)
    command = line.values().get("wrap")
    text = WRAP_HEAD + command.encode() + b"\n" if command else script('train "$@"')
    assert digests_of_submitted(text, " ".join(["/usr/bin/sbatch", *words])) == digests_of_command(text, line, "", {})


def test_the_daemon_keeps_arguments_that_it_cannot_place():
    one, other = (digests_of_submitted(script("train $1"), f"sbatch --x11 job {model}") for model in ("vgg", "alexnet"))
    assert one[1] != other[1]


def test_the_daemon_honours_a_tag_line_and_survives_a_bad_one():
    assert digests_of_submitted(script("#EACO --eaco-tag t\ntrain"), "") == of("train", tag="t")
    assert digests_of_submitted(script("#EACO --tag 'open\ntrain"), "") == of("train")


def test_sweeps_in_one_folder_differ_by_their_submission_file():
    text = script(SUBMITIT.format("logs"))
    one, other = (digests_of_submitted(text, f"sbatch /x/.submission_file_{name}.sh") for name in UUIDS)
    assert not set(one) & set(other)


@pytest.mark.parametrize(
    "unit",
    [b"\xff\0", b'"\\', b"'", b"a=", b"1", b" ", b"${1:-", b"--seed ", b"echo ", b"OUT=$OUT$OUT ", b"#SBATCH -H\n"],
)
def test_time_is_bounded(unit):
    started = time.process_time()
    exact, _ = digests_of_submitted(
        b"#!/bin/sh\n" + unit * (4_000_000 // len(unit)), "sbatch -J a b job.sh " + "x " * 9
    )
    assert len(exact) == 32
    assert time.process_time() - started < 2


@pytest.mark.parametrize(
    ("name", "telling"),
    [
        ("ResNet50_seed3_2025-01-31T10:00", "resnet50"),
        ("llama-7b-v2 run 14", "llama-7b"),
        ("train_12.sh", "train"),
        ("größe-3", "größe"),
        *((name, "") for name in ("", "wrap", "sbatch", "submitit", "dask-worker", "17", "\udcff", *UUIDS)),
        *((name, "") for name in ("tmpab12cd_x.sh", "tmp.Zx81kQpw0a", ".submission_file_0b1f.sh", ".command.run")),
    ],
    ids=ascii,
)
def test_telling_names(name, telling):
    assert telling_name(name) == telling
