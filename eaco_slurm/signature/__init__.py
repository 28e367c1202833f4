"""A job's signature: the same whether the wrapper derives it before submission or the daemon from Slurm's records."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from eaco_slurm.api.digest import sha256
from eaco_slurm.signature import directives, normalise, options
from eaco_slurm.signature.normalise import Part
from eaco_slurm.signature.roles import Role

# Scripts that only fetch their work, from a pickle, a scheduler or a work folder.
_LAUNCHERS = (b"submitit.core._submit", b"distributed.cli.dask_worker", b"dask-worker", b"dask worker", b".command.sh")
# Variables that a login sets, and secrets: they say nothing about the workload.
_AMBIENT = (
    r"(SLURM|SBATCH|SRUN|EACO|CONDA|XDG|SSH|LC|LMOD|BASH)_\w*|\w*(HOME|TOKEN|KEY|SECRET|PASSWORD)|(\w*LIBRARY_|[A-Z]*)PATH"
    r"|USER|LOGNAME|HOST|HOSTNAME|SHELL|LANG|TERM|PWD|OLDPWD|TMPDIR|SCRATCH|WORK|VIRTUAL_ENV|CUDA_VISIBLE_DEVICES|_"
)
_SEARCH_PATHS = ("", "PYTHON", "MAN", "INFO", "MODULE", "C", "F", "CLASS", "CD", "GO", "NLS")


class Command(NamedTuple):
    """All that a signature is made of."""

    script: bytes
    arguments: Sequence[str] = ()
    tag: str = ""
    variables: Sequence[str] = ()  # the `NAME=value` words that are passed to it
    path: str = ""


def digests(
    script: bytes, arguments: Sequence[str], tag: str = "", variables: Sequence[str] = (), path: str = ""
) -> tuple[str, str]:
    """The exact digest and the workload's, of a script with its arguments and the `NAME=value` words passed to it."""
    command = Command(script, arguments, tag, variables, path)
    return digests_of_parts(command, parts_of(command))


def digests_of_command(
    script: bytes, line: options.CommandLine, tag: str, environment: Mapping[str, str]
) -> tuple[str, str]:
    return digests(*command_of(script, line, tag, environment))


def former_digests(
    script: bytes, line: options.CommandLine, tag: str, environment: Mapping[str, str]
) -> tuple[str, str]:
    """Those under which release 6e2c59a stored the runs of this command."""
    read = normalise.variables_read(normalise.without_comments(directives.head(script)))
    command = _command(script, line, tag, environment, read, _was_ambient)
    return digests_of_parts(command, parts_of(command, normalise.former_parts))


def command_of(script: bytes, line: options.CommandLine, tag: str, environment: Mapping[str, str]) -> Command:
    """Values taken from `environment` count. The daemon cannot see those, so no plain run vouches for such a job."""
    read = normalise.variables_read("\n".join(normalise.commands(directives.head(script))))
    return _command(script, line, tag, environment, read, is_ambient)


def parts_of(
    command: Command, reduce: Callable[[str, Sequence[str], Sequence[str]], list[Part]] = normalise.parts
) -> list[Part]:
    head = directives.head(command.script)
    variables = variables_of(command)
    inputs = " ".join([*variables, *command.arguments]).split()
    if is_launcher(command.script):
        # Only its dates, UUIDs and file name tell one sweep from the next.
        return [Part(text) for text in (head, command.path, *inputs)]
    if sum(map(len, inputs)) > directives.MAX_HEAD_BYTES:
        return [*reduce(head, (), ()), Part(" ".join(inputs))]
    return reduce(head, command.arguments, variables)


def variables_of(command: Command) -> list[str]:
    return sorted({*command.variables, *_exported(directives.sbatch_options(command.script).values(), {})})


def digests_of_parts(command: Command, parts: Sequence[Part]) -> tuple[str, str]:
    tail = sha256(command.script[directives.MAX_HEAD_BYTES :]).hex()
    exact = digest(["exact", command.tag, tail, *(part.text for part in parts if part.role is not Role.DOUBTFUL)])
    if command.tag:
        return exact, digest(["tag", command.tag])
    return exact, digest(["workload", tail, *(part.text for part in parts if part.role is Role.WORKLOAD)])


def digest(words: Sequence[str]) -> str:
    return sha256("\0".join(words).encode(errors="backslashreplace")).hex()[:32]


def is_launcher(script: bytes) -> bool:
    head = script[: directives.MAX_HEAD_BYTES]
    return any(launcher in head for launcher in _LAUNCHERS)


def is_ambient(name: str) -> bool:
    """`PYTHONPATH` and `API_KEY` are, but `MODELPATH` and `CONFIG_KEY` are not."""
    if not _was_ambient(name):
        return False
    if name.endswith("PATH") and "_" not in name:
        return name.removesuffix("PATH") in _SEARCH_PATHS
    return not name.startswith(("MODEL", "CONFIG", "CFG", "CKPT", "CHECKPOINT", "DATASET", "TASK"))


def _was_ambient(name: str) -> bool:
    return bool(re.fullmatch(_AMBIENT, name))


def _command(
    script: bytes,
    line: options.CommandLine,
    tag: str,
    environment: Mapping[str, str],
    read: set[str],
    is_ignored: Callable[[str], bool],
) -> Command:
    given = {"export": environment.get("SBATCH_EXPORT", "")} | line.values()
    header = directives.sbatch_options(script).values()
    named = read | set(f"{given['export']},{header.get('export', '')}".split(","))
    values = {name: environment[name] for name in named & environment.keys() if not is_ignored(name)}
    variables = _exported(given, values) + _exported(header, values)
    passed = {variable.partition("=")[0] for variable in variables}
    variables += [f"{name}={values[name]}" for name in (read - passed) & values.keys()]
    return Command(script, line.operands[1:], tag, variables, "".join(line.operands[:1]))


def _exported(given: Mapping[str, str], environment: Mapping[str, str]) -> list[str]:
    variables = [f"--export-file={given['export-file']}"] if "export-file" in given else []
    # Not at every comma: SIZES="64,128" is one variable.
    for item in re.split(r",(?=[A-Za-z_])", given.get("export", "")):
        if item.isidentifier():
            variables += [f"{item}={environment[item]}"] if item in environment else []
        elif item:
            variables.append(" ".join(item.split()))
    return variables
