"""A job's signature: the same whether the wrapper derives it before submission or the daemon from Slurm's records."""

import re
from collections.abc import Iterable, Mapping, Sequence

from eaco_slurm.api.digest import sha256
from eaco_slurm.signature import directives, normalise, options

# Scripts that only fetch their work, from a pickle, a scheduler or a work folder.
_LAUNCHERS = (b"submitit.core._submit", b"distributed.cli.dask_worker", b"dask-worker", b"dask worker", b".command.sh")
# Variables that a login sets, and secrets: they say nothing about the workload.
_AMBIENT = (
    r"(SLURM|SBATCH|SRUN|EACO|CONDA|XDG|SSH|LC|LMOD|BASH)_\w*|\w*(HOME|TOKEN|KEY|SECRET|PASSWORD)|(\w*LIBRARY_|[A-Z]*)PATH"
    r"|USER|LOGNAME|HOST|HOSTNAME|SHELL|LANG|TERM|PWD|OLDPWD|TMPDIR|SCRATCH|WORK|VIRTUAL_ENV|CUDA_VISIBLE_DEVICES|_"
)


def digests(
    script: bytes, arguments: Sequence[str], tag: str = "", variables: Sequence[str] = (), path: str = ""
) -> tuple[str, str]:
    """The exact digest and the workload's, of a script with its arguments and the `NAME=value` words passed to it."""
    head = directives.head(script)
    tail = sha256(script[directives.MAX_HEAD_BYTES :]).hex()
    variables = sorted({*variables, *_exported(directives.sbatch_options(script).values(), {})})
    inputs = " ".join([*variables, *arguments]).split()
    if _is_launcher(script):
        # Only its dates, UUIDs and file name tell one sweep from the next.
        parts = [normalise.Part(text, tuning=False) for text in (head, path, *inputs)]
    elif sum(map(len, inputs)) > directives.MAX_HEAD_BYTES:
        parts = [*normalise.parts(head, (), ()), normalise.Part(" ".join(inputs), tuning=False)]
    else:
        parts = normalise.parts(head, arguments, variables)
    exact = _digest(["exact", tag, tail, *(part.text for part in parts)])
    if tag:
        return exact, _digest(["tag", tag])
    return exact, _digest(["workload", tail, *(part.text for part in parts if not part.tuning)])


def digests_of_command(
    script: bytes, line: options.CommandLine, tag: str, environment: Mapping[str, str]
) -> tuple[str, str]:
    """Values taken from `environment` count. The daemon cannot see those, so no plain run vouches for such a job."""
    given = {"export": environment.get("SBATCH_EXPORT", "")} | line.values()
    read = normalise.variables_read(directives.head(script)) & environment.keys()
    variables = _exported(given, environment) + _exported(directives.sbatch_options(script).values(), environment)
    passed = {variable.partition("=")[0] for variable in variables}
    variables += _inherited(read - passed, environment)
    return digests(script, line.operands[1:], tag, variables, "".join(line.operands[:1]))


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
