"""Finds the files that a job's command names, and those that they name in turn. Any call here may hang."""

import errno
import math
import os
import re
import stat
import sys
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from eaco_slurm.signature import contents, normalise
from eaco_slurm.signature.normalise import Part
from eaco_slurm.signature.roles import CONFIGS, PROGRAMS, Role
from eaco_slurm.submit import shell_paths
from eaco_slurm.submit.shell_paths import Mention

# Limits by count and not by time, so that one job always gets one signature.
MAX_LOOKUPS = 400
MAX_FILES = 40
MAX_TEXT_BYTES = 1 << 17  # of all files together; one that no longer fits counts by its size and its date
_ABSENT = (errno.ENOENT, errno.ENOTDIR, errno.ENAMETOOLONG, errno.EACCES, errno.ELOOP, errno.EINVAL)
_CODE = (*PROGRAMS, *contents.SHELL_SCRIPTS, *CONFIGS)
_TEXTS = (".json", ".txt", ".args", ".params", ".env", ".list", ".lst", ".jsonnet")
_WEIGHTS = (".pt", ".pth", ".ckpt", ".safetensors", ".bin", ".gguf", ".onnx", ".keras", ".h5", ".npz")
_LEAST_WEIGHTS_BYTES = 1 << 20
_INPUT_WORDS = ("conf", "cfg", "param", "arg", "opt", "setting", "deepspeed", "model", "recipe")
_OUTPUT_WORDS = {"log", "out", "output", "err", "result", "metric", "pred", "prediction", "score", "stat", "history"}
_OUTPUT_WORDS |= {"report", "summary", "save", "dump", "done", "progress", "last", "latest", "best", "resume"}
_CONFIG_FOLDERS = ("conf", "config", "configs")


class NamedFile(NamedTuple):
    name: str
    parts: list[Part]
    is_uniform_list: bool = False  # of several lines, which differ in nothing that bears on memory


class Findings(NamedTuple):
    files: list[NamedFile]
    folder: str  # in which the job works, after any `cd`
    uncertain: bool
    labels: set[str]  # options that its programs declare to be seeds or names of runs


def find(
    commands: Sequence[str], arguments: Sequence[str], environment: Mapping[str, str], folder: str, start: str
) -> Findings:
    """`folder` is that of the submission and `start` that in which the job starts. Raises OSError for a stale mount."""
    shell = shell_paths.Shell(environment, folder, start)
    search = _Search(shell)
    search.follow(list(shell.mentions(commands, arguments)))
    return Findings(search.files, shell.folder, search.uncertain, search.labels)


class _Search:
    """Breadth first, so that the limits cut off what is furthest from the command."""

    def __init__(self, shell: shell_paths.Shell) -> None:
        self._shell = shell
        self._looked_up: dict[str, os.stat_result | None] = {}
        self._taken: set[str] = set()
        self._bytes_left = MAX_TEXT_BYTES
        self.files: list[NamedFile] = []
        self.uncertain = False
        self.labels: set[str] = set()

    def follow(self, mentions: list[Mention]) -> None:
        overrides = [(one.option, one.text) for one in mentions if one.option.lstrip("+").isidentifier()]
        chosen = [one.text for one in mentions if one.option in ("--config-name", "-cn")]
        for mention in mentions:  # which grows
            if len(self.files) >= MAX_FILES or len(self._looked_up) >= MAX_LOOKUPS:
                self.uncertain |= mention.is_in_script and mention.text.endswith(_CODE)
            elif mention.text not in self._shell.written:
                for path, status in self._matches(mention):
                    text = self._take(mention, path, status)
                    mentions += self._mentions_in(path, text, overrides, chosen)

    def _matches(self, mention: Mention) -> Iterator[tuple[str, os.stat_result]]:
        for pattern in mention.candidates():
            found = [(path, status) for path in self._expanded(pattern) if (status := self._status(path))]
            if found:
                yield from (one for one in found if one[0] not in self._taken and one[0] not in self._shell.written)
                return
        # It may be in a container, on the node's own disk, or the work of an earlier job.
        is_needed = mention.text.endswith((".py", *CONFIGS)) and not mention.is_guess and not _is_output(mention.option)
        self.uncertain |= mention.is_in_script and is_needed and mention.option not in ("--config-name", "-cn")

    def _expanded(self, pattern: str) -> list[str]:
        """`configs/$SLURM_ARRAY_TASK_ID.yaml` names all that it could be."""
        folder, name = os.path.split(pattern)
        if "*" not in pattern:
            return [pattern]
        if "*" in folder or not name.endswith((*_CODE, *_TEXTS)):
            return []
        import fnmatch  # only on this path

        try:
            names = sorted(fnmatch.filter(os.listdir(folder), name))
        except OSError as error:
            _raise_unless_absent(error)
            return []
        self.uncertain |= len(names) > MAX_FILES
        return [os.path.join(folder, one) for one in names[:MAX_FILES]]

    def _status(self, path: str) -> os.stat_result | None:
        """Of a regular file. A pipe or a device is never opened."""
        if path not in self._looked_up:
            self._looked_up[path] = None
            if not path.startswith(("/proc/", "/sys/")):
                try:
                    status = os.stat(path)
                    self._looked_up[path] = status if stat.S_ISREG(status.st_mode) else None
                except OSError as error:
                    _raise_unless_absent(error)
        return self._looked_up[path]

    def _take(self, mention: Mention, path: str, status: os.stat_result) -> str:
        """Count the file, and return its text if that was read."""
        name = os.path.basename(path)
        is_code = name.endswith(_CODE)
        if name.endswith(_WEIGHTS):
            is_own = _is_output(mention.option) or _is_output(name)
            if status.st_size >= _LEAST_WEIGHTS_BYTES and "resume" not in mention.option:
                self._add(path, [Part(_size(status), Role.DOUBTFUL if is_own else Role.WORKLOAD)])
            return ""
        if not name.endswith(PROGRAMS) and (_is_output(mention.option) or (not is_code and _is_output(name))):
            return ""
        is_text = is_code or mention.is_read or name.endswith(_TEXTS) or "." not in name
        if not is_text or (not is_code and status.st_size > MAX_TEXT_BYTES):
            self._add(path, [Part(_size(status), Role.DOUBTFUL)])
            return ""
        text = self._read(path, status)
        if text is None:
            self._add(path, [Part(f"{status.st_size} bytes of {status.st_mtime_ns}")])
            return ""
        if mention.is_in_script and name.endswith(".py"):
            self.labels |= contents.declared_labels(text)
        parts = contents.parts(name, text)
        if not (is_code or _is_surely_input(mention, name)):
            parts = [part._replace(role=Role.DOUBTFUL) for part in parts]  # the job may write it
        self._add(path, parts, is_uniform_list=mention.is_read and not is_code and _is_uniform(name, text))
        return text

    def _read(self, path: str, status: os.stat_result) -> str | None:
        if status.st_size > self._bytes_left:
            return None
        from eaco_slurm import text_files  # only for a job that names a text

        self._bytes_left -= status.st_size
        try:
            with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
                return text_files.decode(file.read(status.st_size), "replace")
        except OSError as error:
            _raise_unless_absent(error)
            return None

    def _add(self, path: str, parts: list[Part], *, is_uniform_list: bool = False) -> None:
        self._taken.add(path)
        relative = path.removeprefix(self._shell.folder + "/")
        self.files.append(NamedFile(relative, parts, is_uniform_list))

    def _mentions_in(self, path: str, text: str, overrides: list[tuple[str, str]], chosen: list[str]) -> list[Mention]:
        if not text or (contents.is_long(text) and not path.endswith(".py")):
            return []
        if contents.is_shell_script(path, text):
            return list(self._shell.mentions(normalise.commands(text), (), script_folder=os.path.dirname(path)))
        folders: tuple[str, ...] = os.path.dirname(path), self._shell.folder
        code = normalise.without_comments(text)
        names = _configs_in(code, is_program=path.endswith(".py"))
        if path.endswith(".py"):
            names += _imports(code)
            if "hydra" in code:
                names += _hydra_configs(code, overrides, chosen)
        elif "defaults:" in code:
            defaults = re.findall(r"(?m)^ *- (?:override )?/?([\w/]+)(?:: *([\w.-]+))? *$", code)
            names += [os.path.join(*filter(None, default)) + ".yaml" for default in defaults]
            folders += (os.path.dirname(folders[0]),)
        return [Mention(name, "", folders, is_guess=True) for name in dict.fromkeys(names)]


def _configs_in(code: str, *, is_program: bool) -> list[str]:
    """A program's other quoted names are as likely its outputs."""
    if not any(ending in code for ending in (*CONFIGS, ".json")):
        return []
    words = (
        re.findall(r"(?<![\w./-])[\w./-]{1,200}+(?<=\w)", code) if not is_program else code.replace("'", '"').split('"')
    )
    names = [word for word in words if len(word) <= 200 and word.endswith((*CONFIGS, ".json"))]
    return [name for name in names if name.endswith(CONFIGS) or any(word in name for word in _INPUT_WORDS)]


def _imports(code: str) -> list[str]:
    """The files that its imports would be, if they are the project's own."""

    names: list[str] = []
    for module, members in re.findall(r"\n[ \t]*+(?:from|import) +([\w.]+)(?: +import +\(?([\w, ]*))?", "\n" + code):
        if module.partition(".")[0] in sys.stdlib_module_names:
            continue
        dots = len(module) - len(module.lstrip("."))
        path = "../" * max(dots - 1, 0) + module[dots:].replace(".", "/")
        inner = [os.path.join(path, member.split()[0]) for member in members.split(",") if member.strip()]
        names += [f"{one}.py" for one in (path, os.path.join(path, "__init__"), *inner[:4])]
    return names


def _hydra_configs(code: str, overrides: list[tuple[str, str]], chosen: list[str]) -> list[str]:
    """Its main config, and those that words such as `model=resnet` choose."""
    given = dict(re.findall(r"""config_(path|name) *= *["']([\w./-]*)""", code))
    names = [*(chosen or [given.get("name", "config")]), *(f"{group.lstrip('+')}/{one}" for group, one in overrides)]
    folders = [given["path"]] if "path" in given else _CONFIG_FOLDERS
    return [os.path.join(folder, name.removesuffix(".yaml") + ".yaml") for folder in folders for name in names]


def _is_output(name: str) -> bool:
    words = re.split(r"[^a-z]+", name.lower())
    return any(word in _OUTPUT_WORDS or word.removesuffix("s") in _OUTPUT_WORDS for word in words)


def _is_surely_input(mention: Mention, name: str) -> bool:
    is_option = mention.option.startswith("-") and mention.option not in ("-c", "-f")
    return mention.is_read or not is_option or any(word in f"{mention.option} {name}".lower() for word in _INPUT_WORDS)


def _is_uniform(name: str, text: str) -> bool:
    if contents.is_long(text):
        return False
    lines = contents.settings(name, text)
    kinds = {tuple(part.text for part in line if part.role is Role.WORKLOAD) for line in lines}
    return len(kinds) <= 1 and len(text.strip().split("\n")) > 1


def _size(status: os.stat_result) -> str:
    """In steps of 19%, since two checkpoints of one model differ by some bytes."""
    return f"size {round(4 * math.log2(status.st_size + 1))}"


def _raise_unless_absent(error: OSError) -> None:
    if error.errno not in _ABSENT:
        raise error
