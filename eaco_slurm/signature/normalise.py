"""Reduces a script and its inputs to the words that stay the same from run to run.

This is no shell parser. Quotes count only for finding comments, so that `bash -c "train --seed 1"` and Slurm's unquoted
record of a command line read like any other words.
"""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from eaco_slurm.signature import roles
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
    tuning: bool  # changes at most the run's length


def parts(script: str, arguments: Sequence[str], variables: Sequence[str]) -> list[Part]:
    """`variables` are the `NAME=value` words that the script finds in its environment."""
    code = _without_comments(script).replace("\\\n", " ")
    lines, left = _bind_arguments(code.split("\n"), " ".join(arguments).split())
    labels: dict[str, str] = {}
    return [part for line in (*variables, *lines, " ".join(left)) for part in _parts_of_line(line, labels)]


def variables_read(script: str) -> set[str]:
    return set(_VARIABLE.findall(_without_comments(script)))


def _without_comments(script: str) -> str:
    return _QUOTED_OR_COMMENT.sub(lambda found: found[1] or "", script)


def _bind_arguments(lines: list[str], arguments: list[str]) -> tuple[list[str], list[str]]:
    """Put the arguments in place of `$1` and the like, where their use shows what they are. Returns those left."""
    commands = "\n".join(line for line in lines if not _HOUSEKEEPING.match(line))
    used = {int(bare or braced) for bare, braced in _POSITION.findall(commands)}
    if (
        used != set(range(1, len(arguments) + 1))
        or _ALL_ARGUMENTS.search("\n".join(lines))
        or any(len(argument) > _MAX_EXPANSION for argument in arguments)
    ):
        return lines, arguments

    def argument(found: re.Match[str]) -> str:
        return arguments[int(found[1] or found[2]) - 1]

    return [line if _HOUSEKEEPING.match(line) else _POSITION.sub(argument, line) for line in lines], []


def _parts_of_line(line: str, labels: dict[str, str]) -> Iterator[Part]:
    """`labels` gathers the variables that were dropped, since `configs/$RUN_NAME.yaml` makes one matter after all."""
    housekeeping = _HOUSEKEEPING.match(line)
    for name, value in _pairs(_words(line)):
        role = roles.role(name, value)
        if role in (Role.LABEL, Role.CHECKPOINT):
            labels[name] = labels.get(name, "")[-_MAX_EXPANSION:] + value[-_MAX_EXPANSION:]
        if role is Role.CHECKPOINT and (size := roles.model_size(value)):
            yield Part(size, tuning=False)
        elif role in (Role.WORKLOAD, Role.TUNING):
            if labels and not housekeeping:
                value = _VARIABLE.sub(lambda found: labels.get(found[1], found[0]), value)
            yield Part(f"{name}={roles.without_stamps(value)}", tuning=role is Role.TUNING)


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
