"""Follows a script's variables and its `cd` far enough to say which paths its words could be. It runs nothing."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from eaco_slurm.signature import normalise
from eaco_slurm.signature.roles import CONFIGS, PROGRAMS

_MAX_PATH = 1000
_UNKNOWN = "*"
_READERS = {"cat", "sed", "awk", "head", "tail", "cut", "grep", "jq", "yq", "xargs", "source", ".", "mapfile"}
_SETUP = ("rc", "profile", "activate", "conda.sh", "mamba.sh")  # of a login or an environment, and not of a job


class Mention(NamedTuple):
    text: str  # with a `*` for whatever only the job will know
    option: str  # whose value it is
    folders: tuple[str, ...]  # to which it may be relative
    is_read: bool = False  # by the shell or one of its tools, so it is surely an input
    is_guess: bool = False
    is_in_script: bool = False

    def candidates(self) -> list[str]:
        # What follows an unknown folder, such as a copy on the node's disk, is most likely also here.
        relative = self.text.rpartition(_UNKNOWN + "/")[2]
        return list(dict.fromkeys(os.path.normpath(os.path.join(folder, relative)) for folder in self.folders))


class Shell:
    def __init__(self, environment: Mapping[str, str], submitted_in: str, start: str) -> None:
        self.folder, self._start = start, start
        self.written: set[str] = set()  # by the script itself, both as it names them and in full
        # Those of an enclosing job will be replaced.
        self._values = {name: value for name, value in environment.items() if not name.startswith("SLURM_")}
        self._values |= {"SLURM_SUBMIT_DIR": submitted_in, "PWD": start}

    def mentions(self, commands: Sequence[str], arguments: Sequence[str], script_folder: str = "") -> Iterator[Mention]:
        """`script_folder` is given for a script that the job's own script runs."""
        values = {str(position): argument for position, argument in enumerate(arguments, 1)}
        # A script that shifts or parses its arguments may use any of them.
        for command in (*commands, " ".join(arguments)):
            expanded = self._expanded(command, values)
            # Each substitution is a command of its own, and leaves a value that only the job will know.
            for inner in re.findall(r"\$\(([^()]*)", expanded) + expanded.split("`")[1::2]:
                yield from self._of_command(inner, script_folder)
            yield from self._of_command(re.sub(r"\$\([^()]*\)|`[^`]*`", _UNKNOWN, expanded), script_folder)

    def _expanded(self, command: str, arguments: Mapping[str, str]) -> str:
        def value(found: re.Match[str]) -> str:
            name = found[1] or found[3]
            text = arguments.get(name) or self._values.get(name) or found[2] or _UNKNOWN
            return text if len(text) < _MAX_PATH else _UNKNOWN

        if "$" not in command:
            return command
        return re.sub(r"\$\{(\w+)(?::?[-=]([^{}$]*)|[^{}]*)\}|\$(\w+)", value, command.replace("$(pwd)", "$PWD"))

    def _of_command(self, command: str, script_folder: str) -> Iterator[Mention]:
        pairs = list(normalise.pairs(command.replace("<", " < ").replace("(", " ").replace(")", " ")))
        words = [value for name, value in pairs if not name or name.startswith("-")]
        program = words[0] if words else ""
        if program in ("cd", "pushd"):
            self._change_folder(words[-1] if len(words) > 1 else "~")
            return
        if program in ("cp", "mv", "rsync", "ln"):
            self._note_written(words[-1])
            pairs = [("", word) for word in words[1:-1] if word.endswith(PROGRAMS + CONFIGS + (".json",))]
        elif program in ("", "export", "local", "readonly", "declare"):
            self._values |= {name: self._at_home(value) for name, value in pairs if name.isidentifier()}
            if program != "export":  # it counts where it is used
                return
        elif program == "for" and len(words) > 1:
            self._values[words[1]] = _UNKNOWN
        is_read = bool(_READERS & set(words)) or "<" in words
        folders = tuple(filter(None, (self.folder, self._start, script_folder)))
        for option, value in pairs:
            if option in (">", "tee"):
                self._note_written(value)
            elif option == "-m" and not is_read:
                module = value.replace(".", "/")
                for path in (f"{module}.py", f"{module}/__main__.py", f"src/{module}.py"):
                    yield Mention(path, "", folders, is_guess=True, is_in_script=not script_folder)
            elif _could_be_path(value):
                text = self._at_home(value.removeprefix("@"))
                name = "" if is_read and len(option) == 2 else option  # the flag of a tool, such as `sed -n`
                yield Mention(text, name, folders, is_read or value[0] == "@", is_in_script=not script_folder)

    def _change_folder(self, target: str) -> None:
        if _UNKNOWN not in target and target != "-" and len(self.folder) + len(target) < _MAX_PATH:
            self.folder = self._values["PWD"] = os.path.normpath(os.path.join(self.folder, self._at_home(target)))

    def _note_written(self, word: str) -> None:
        self.written |= {word, os.path.normpath(os.path.join(self.folder, self._at_home(word)))}

    def _at_home(self, word: str) -> str:
        return self._values.get("HOME", _UNKNOWN) + word[1:] if word == "~" or word.startswith("~/") else word


def _could_be_path(word: str) -> bool:
    is_odd = word.startswith("-") or "://" in word or "\0" in word or word.endswith(_SETUP)
    return 1 < len(word) < _MAX_PATH and not is_odd
