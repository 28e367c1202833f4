"""A job's signature: the same whether the wrapper derives it before submission or the daemon from Slurm's records."""

import re
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache

from eaco_slurm.api.digest import sha256
from eaco_slurm.errors import EacoError
from eaco_slurm.submit import choices, directives, essence, options

# Scripts that only fetch their work, from a pickle, a scheduler or a work folder.
_LAUNCHERS = (b"submitit.core._submit", b"distributed.cli.dask_worker", b"dask-worker", b"dask worker", b".command.sh")
# Variables that a login sets, and secrets: they say nothing about the workload.
_AMBIENT = (
    r"(SLURM|SBATCH|SRUN|EACO|CONDA|XDG|SSH|LC|LMOD|BASH)_\w*|\w*(HOME|TOKEN|KEY|SECRET|PASSWORD)|(\w*LIBRARY_|[A-Z]*)PATH"
    r"|USER|LOGNAME|HOST|HOSTNAME|SHELL|LANG|TERM|PWD|OLDPWD|TMPDIR|SCRATCH|WORK|VIRTUAL_ENV|CUDA_VISIBLE_DEVICES|_"
)
_SILENT_NAMES = ("wrap", "sbatch", "submitit", "dask-worker", "stdin", "bash", "sh", "tmp", "snakejob", "command")


def digests(
    script: bytes, arguments: Sequence[str], tag: str = "", variables: Sequence[str] = (), path: str = ""
) -> tuple[str, str]:
    """The exact digest and the workload's, of a script with its arguments and the `NAME=value` words passed to it."""
    head, tail = directives.head(script), sha256(script[directives.MAX_HEAD_BYTES :]).hex()
    variables = sorted({*variables, *_exported(directives.sbatch_options(script).values(), {})})
    inputs = " ".join([*variables, *arguments]).split()
    if _is_launcher(script):
        # Only its dates, UUIDs and file name tell one sweep from the next.
        parts = [essence.Part(text, False) for text in (head, path, *inputs)]
    elif sum(map(len, inputs)) > directives.MAX_HEAD_BYTES:
        parts = [*essence.parts(head, (), ()), essence.Part(" ".join(inputs), False)]
    else:
        parts = essence.parts(head, arguments, variables)
    workload = ["tag", tag] if tag else ["workload", tail, *(part.text for part in parts if not part.tuning)]
    return _digest(["exact", tag, tail, *(part.text for part in parts)]), _digest(workload)


def digests_of_command(
    script: bytes, line: options.CommandLine, tag: str, environment: Mapping[str, str]
) -> tuple[str, str]:
    """Values taken from `environment` count. The daemon cannot see those, so no plain run vouches for such a job."""
    given = {"export": environment.get("SBATCH_EXPORT", "")} | line.values()
    read = essence.variables_read(directives.head(script)) & environment.keys()
    variables = _exported(given, environment) + _exported(directives.sbatch_options(script).values(), environment)
    passed = {variable.partition("=")[0] for variable in variables}
    variables += _inherited(read - passed, environment)
    return digests(script, line.operands[1:], tag, variables, "".join(line.operands[:1]))


def digests_of_submitted(script: bytes, submit_line: str) -> tuple[str, str]:
    """From the script that Slurm stored and the job's `SubmitLine`, which may be empty."""
    from eaco_slurm.submit.submit_line import recover  # only the daemon needs it

    try:
        tag = choices.in_script(script).get("tag", "")
    except EacoError:
        tag = ""
    return digests_of_command(script, recover(submit_line, script), tag, {})


@lru_cache(maxsize=1 << 15)  # the daemon asks for every job in every cycle
def telling_name(job_name: str) -> str:
    """The name without its numbering and dates, or "" if that says nothing about the job."""
    name = job_name[:200].lower()
    if re.match(r"\.?(tmp[.\w]{6,11}|submission_file_\w+)(\.\w+)?$", name):
        return ""
    name = re.sub(r"\.(sh|bash|sbatch|slurm|job|run|py)$", "", name)
    name = re.sub(
        r"[0-9a-f]{8}(-?[0-9a-f]{4}){3}-?[0-9a-f]{12}|(?<![a-z])(seed|fold|run|job|v)[-_ ]?\d+(?![\da-z])|\dt\d",
        "",
        name,
    )
    # Digits that touch letters stay, as in resnet50 and 7b.
    name = "-".join(word for word in re.findall(r"[^\W_]+", name) if not word.isdigit())
    return "" if name in _SILENT_NAMES else name


def _is_launcher(script: bytes) -> bool:
    head = script[: directives.MAX_HEAD_BYTES]
    return any(launcher in head for launcher in _LAUNCHERS)


def _exported(given: Mapping[str, str], environment: Mapping[str, str]) -> list[str]:
    variables = [f"--export-file={given['export-file']}"] if "export-file" in given else []
    # Not at every comma: SIZES="64,128" is one variable.
    for item in re.split(r",(?=[A-Za-z_])", given.get("export", "")):
        if item.isidentifier():
            variables += _inherited({item} & environment.keys(), environment)
        elif item:
            variables.append(" ".join(item.split()))
    return variables


def _inherited(names: Iterable[str], environment: Mapping[str, str]) -> list[str]:
    return [f"{name}={environment[name]}" for name in names if not re.fullmatch(_AMBIENT, name)]


def _digest(words: Sequence[str]) -> str:
    return sha256("\0".join(words).encode(errors="backslashreplace")).hex()[:32]
