"""Reduces a script and its inputs to the words that stay the same from run to run.

This is no shell parser. Quotes count only for finding comments, so that `bash -c "train --seed 1"` and Slurm's unquoted
record of a command line read like any other words.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

from eaco_slurm.signature import roles, statements
from eaco_slurm.signature.roles import Role

_MAX_EXPANSION = 200  # a longer value is not copied to where it is used, which bounds the text
_QUOTED_OR_COMMENT = re.compile(r"""('[^'\n]*+'|"(?:\\.|[^"\\\n])*+"|\\.)|(?<!\S)#.*""")
_WORD = re.compile(r"[;|&>]|[^\s;|&>]+")
_NAME = re.compile(r"[-+]*[A-Za-z_][\w.-]*")
_POSITION = re.compile(r"\$([1-9])|\$\{([1-9])(?::?[-?][^}\s]{0,99})?\}")
_ALL_ARGUMENTS = re.compile(r"\$\{?[@*!]|\b(shift|getopts|argv)\b")
_VARIABLE = re.compile(r"\$\{?([A-Za-z_]\w*)")
# An output folder that only these use is still just an output folder.
_HOUSEKEEPING = re.compile(r"\s*(echo|printf|mkdir|cp|mv|rm|rsync|ls|touch)\s[^|>;&`]*$")


class Part(NamedTuple):
    text: str
    role: Role = Role.WORKLOAD  # or TUNING, or DOUBTFUL


def parts(script: str, arguments: Sequence[str], variables: Sequence[str]) -> list[Part]:
    """`variables` are the `NAME=value` words that the script finds in its environment."""
    lines = commands(script)
    only_echoed = _positions(_code(script)) - _positions("\n".join(lines))
    lines, left = _bind_arguments(lines, " ".join(arguments).split(), only_echoed)
    labels: dict[str, str] = {}
    return [part for line in (*variables, *lines, " ".join(left)) for part in parts_of_command(line, labels)]


def former_parts(script: str, arguments: Sequence[str], variables: Sequence[str]) -> list[Part]:
    """As release 6e2c59a had them."""
    lines, left = _bind_arguments(_code(script).split("\n"), " ".join(arguments).split(), set())
    labels: dict[str, str] = {}
    every_line = (*variables, *lines, " ".join(left))
    return [part for line in every_line for part in _parts_of_line(line, labels, roles.former_role, _former_hints)]


def commands(script: str) -> list[str]:
    """Those that may bear on the job's work."""
    return statements.without_chatter(_code(script))


def parts_of_command(command: str, labels: dict[str, str]) -> list[Part]:
    if "${" in command:
        command = re.sub(r"\$\{([A-Za-z_]\w*)\}(?!\w)", r"$\1", command)
    found = list(_parts_of_line(command, labels, roles.role, _hints))
    if command.startswith("sleep "):
        return [part._replace(role=Role.TUNING) for part in found]
    if [part.text for part in found] == ["=export"]:
        return []
    # The order of options says nothing, except among those of one name.
    runs = groupby(found, key=lambda part: part.text.startswith(("--", "=--")) and part.text != "=--")
    return [part for are_options, run in runs for part in (sorted(run, key=_option_name) if are_options else run)]


def pairs(command: str) -> Iterator[tuple[str, str]]:
    return _pairs(_words(command))


def variables_read(code: str) -> set[str]:
    return set(_VARIABLE.findall(code))


def _option_name(part: Part) -> str:
    return part.text.lstrip("=").partition("=")[0]


def _code(script: str) -> str:
    return without_comments(script).replace("\\\n", " ")


def _positions(code: str) -> set[int]:
    return {int(bare or braced) for bare, braced in _POSITION.findall(code)}


def without_comments(script: str) -> str:
    return _QUOTED_OR_COMMENT.sub(lambda found: found[1] or "", script)


def _bind_arguments(lines: list[str], arguments: list[str], only_echoed: set[int]) -> tuple[list[str], list[str]]:
    """Put the arguments in place of `$1` and the like, where their use shows what they are. Returns those left."""
    used = _positions("\n".join(line for line in lines if not _HOUSEKEEPING.match(line)))
    used |= {position for position in only_echoed if position <= len(arguments)}
    if (
        used != set(range(1, len(arguments) + 1))
        or _ALL_ARGUMENTS.search("\n".join(lines))
        or any(len(argument) > _MAX_EXPANSION for argument in arguments)
    ):
        return lines, arguments

    def argument(found: re.Match[str]) -> str:
        return arguments[int(found[1] or found[2]) - 1]

    return [line if _HOUSEKEEPING.match(line) else _POSITION.sub(argument, line) for line in lines], []


def _parts_of_line(
    line: str,
    labels: dict[str, str],
    role_of: Callable[[str, str], Role],
    hints: Callable[[str, str, Role], list[Part]],
) -> Iterator[Part]:
    """`labels` gathers the variables that were dropped, since `configs/$RUN_NAME.yaml` makes one matter after all."""
    housekeeping = _HOUSEKEEPING.match(line)
    for name, value in pairs(line):
        role = role_of(name, value)
        if role in (Role.LABEL, Role.CHECKPOINT, Role.DOUBTFUL):
            labels[name] = labels.get(name, "")[-_MAX_EXPANSION:] + value[-_MAX_EXPANSION:]
            yield from hints(name, value, role)
        elif role in (Role.WORKLOAD, Role.TUNING):
            if labels and not housekeeping:
                value = _VARIABLE.sub(lambda found: labels.get(found[1], found[0]), value)
            yield Part(f"{name}={roles.without_stamps(value)}", role)


def _hints(name: str, value: str, role: Role) -> list[Part]:
    """What counts of a value that is dropped, but could name a model."""
    if role is Role.LABEL:
        return []
    sizes = [Part(size) for size in (roles.model_size(value), roles.model_variant(value)) if size]
    if role is Role.DOUBTFUL:
        return [*sizes, Part(f"{name}={roles.without_stamps(value)}", Role.DOUBTFUL)]
    if not roles.loads_checkpoint(name):
        return sizes
    file = roles.without_stamps(value.rstrip("/").rpartition("/")[2])
    return [
        *sizes,
        Part(f"{name}=" + re.sub(r"(epoch|step|iter|checkpoint|ckpt)[-_=]?\d+", r"\1", file), Role.DOUBTFUL),
    ]


def _former_hints(name: str, value: str, role: Role) -> list[Part]:
    size = roles.model_size(value) if role is Role.CHECKPOINT else ""
    return [Part(size)] if size else []


def part_of_setting(name: str, value: str) -> list[Part]:
    """Of one key of a config file."""
    role = roles.role(name, value)
    if role in (Role.WORKLOAD, Role.TUNING):
        return [Part(f"{name}={roles.without_stamps(value)}", role)]
    return [] if role is Role.SERIAL else _hints(name, value, role)


def _words(line: str) -> list[str]:
    line = line.replace('"', "").replace("'", "").replace("=--", "= --")
    line = re.sub(r"2>&1|(?<!\S)(?:(mkdir) +-p|(tee) +-a)(?= )", lambda found: found[1] or found[2] or "", line)
    return _WORD.findall(re.sub(r"((?<!\S)[12]|&)?>+", ">", line))


def _pairs(words: list[str]) -> Iterator[tuple[str, str]]:
    """`--name value` and `name=value` as a name and a value; any other word as a value with no name."""
    index = 0
    while index < len(words):
        word = words[index]
        index += 1
        following = words[index] if index < len(words) else ""
        if _is_assignment(word):
            name, _, value = word.partition("=")
            yield name, value
        elif (word.startswith("-") or word in (">", "tee", "mkdir")) and _is_value(following):
            index += 1
            yield word, following
        else:
            yield "", word


def _is_assignment(word: str) -> bool:
    name, equals, _ = word.partition("=")
    return bool(equals and _NAME.fullmatch(name))


def _is_value(word: str) -> bool:
    is_option = word.startswith("-") and not word[1:2].isdigit()
    return word not in ("", ";", "|", "&", ">") and not is_option and not _is_assignment(word)
