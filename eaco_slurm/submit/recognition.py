"""A job's digests and traits: its command, and what only the submitting host can see of its files and its folder."""

import os
from collections.abc import Mapping
from typing import Any, NamedTuple

from eaco_slurm import signature
from eaco_slurm.api.marker import Traits
from eaco_slurm.signature import directives, normalise, roles, sketch
from eaco_slurm.signature.normalise import Part
from eaco_slurm.signature.options import CommandLine
from eaco_slurm.signature.roles import Role
from eaco_slurm.submit.aside import Aside
from eaco_slurm.submit.request import Request

_ARRAY_INDEX = "SLURM_ARRAY_TASK_ID"


class Recognition(NamedTuple):
    exact: str
    workload: str
    traits: Traits
    words: sketch.Entries
    places: sketch.Entries  # its files and its folder
    files: tuple[str, ...] = ()
    doubt: str = ""  # why no run vouches for it in full


class Recogniser:
    def __init__(self, line: CommandLine, script: bytes, tag: str, asked: Request) -> None:
        """Starts to read the job's files."""
        self.script, self._line = script, line
        self._command = command = signature.command_of(script, line, tag, os.environ)
        self._parts = parts = signature.parts_of(command)
        # A tag is its owner's word that the files do not matter.
        reads = not (tag or asked.gpus == 0 or signature.is_launcher(script))
        self._reading = Aside(lambda: _read(command, parts, asked)) if reads else None

    def finish(self, timeout_s: float) -> Recognition:
        """It waits at most `timeout_s` for the file system."""
        exact, workload = signature.digests_of_parts(self._command, self._parts)
        former_exact, former = signature.former_digests(self.script, self._line, self._command.tag, os.environ)
        traits = Traits(
            former=former if former != workload else "", former_exact=former_exact if former_exact != exact else ""
        )
        if self._reading is None:
            return Recognition(exact, workload, traits, {}, {})
        found = self._reading.result(timeout_s)
        if found is None:
            doubt = "its files could not be read in time"
            return Recognition(exact, workload, traits._replace(uncertain=True), {}, {}, doubt=doubt)
        digests, places, files, doubt = found
        words = sketch.of_words(self._parts)
        traits = traits._replace(**digests, uncertain=bool(doubt), sketch=sketch.joined(places | words))
        return Recognition(exact, workload, traits, words, places, files, doubt)


def _read(command: signature.Command, parts: list[Part], asked: Request) -> tuple[Any, ...]:
    from eaco_slurm.submit import named_files  # only the child waits for it

    here = os.getcwd()
    commands = normalise.commands(directives.head(command.script))
    start = os.path.normpath(os.path.join(here, asked.folder))
    found = named_files.find(commands, command.arguments, _environment(command), here, start)
    entries = {}
    for file in found.files:
        entries[sketch.code(_digest(file.parts, Role.WORKLOAD, Role.DOUBTFUL))] = f"the file {file.name!r}"
    folder = Part(roles.without_stamps(found.folder), Role.DOUBTFUL)
    entries[sketch.code(folder.text)] = "its folder"
    in_files = [part for file in found.files for part in file.parts]
    undeclared = [part for part in parts if part.text.partition("=")[0] not in found.labels]
    digests = {"context": _digest([folder, *undeclared, *in_files], Role.DOUBTFUL)}
    # Without these, a plain run would vouch in full.
    if found.files or any(part.role is Role.DOUBTFUL for part in parts):
        digests["files"] = _digest(in_files, Role.WORKLOAD)
        digests["exact_files"] = _digest(in_files, Role.WORKLOAD, Role.TUNING)
    doubt = "not all of its programs and configs can be found and followed from here" if found.uncertain else ""
    picks = any(_ARRAY_INDEX in part.text for part in parts + in_files if part.role is Role.WORKLOAD)
    if asked.is_array and picks and not any(file.is_uniform_list for file in found.files):
        doubt = "the index of its array may pick work of different sizes"
    return digests, entries, tuple(file.name for file in found.files), doubt


def _environment(command: signature.Command) -> Mapping[str, str]:
    passed = dict(variable.partition("=")[::2] for variable in signature.variables_of(command))
    return {**os.environ, **passed}


def _digest(parts: list[Part], *counted: Role) -> str:
    return signature.digest([part.text for part in parts if part.role in counted])[:16]
