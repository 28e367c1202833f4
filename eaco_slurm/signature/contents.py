"""Reduces a file that a command names to the parts that may change the job's memory, speed or length."""

import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress

from eaco_slurm.signature import normalise, roles
from eaco_slurm.signature.normalise import Part
from eaco_slurm.signature.roles import Role

SHELL_SCRIPTS = (".sh", ".bash", ".sbatch", ".slurm")
_MAX_LINES, _MAX_LETTERS = 600, 1 << 15
_LENGTH_OR_SIZE = ("steps", "iters", "iterations")  # under `model` or in a program, these may size the model

# Compiled only when a job names such a file.
_SETTING = r"""([\w.-]+|"[^"]*") *(?:: |:$|=) *("[^"]*"|'[^']*'|\[.*|\S*|(?<= )(?:(?! -)[^=])*)"""
_STRING = r"""(?:"[^"\\\n]*+(?:\\.[^"\\\n]*+)*+"|'[^'\\\n]*+(?:\\.[^'\\\n]*+)*+')"""
# A quote that is never closed takes the rest of its line, or each later one would search that again.
_STRING_OR_COMMENT = rf"""(?s)\"\"\".*?(?:\"\"\"|\Z)|'''.*?(?:'''|\Z)|{_STRING}|["'][^\n]*|#[^\n]*"""
_PRINT = r"\n[ \t]*+(?:print|pprint|tqdm\.write|(?:self\.)?_?log\w*\.(?:debug|info|warning|error))\("
_HARMLESS_CALLS = {"format", "round", "len", "str", "int", "float", "item", "time", "now", "join", "sum", "mean", "max"}
_LITERAL = r"""(-?\.?\d[\d_.]*+(?:e-?\d+)?|f?"[^"\n]*")"""
_VARYING = "seed|state|epoch|step|iter|lr|rate|decay|momentum|warmup|patience|seconds|out|log|save|run|exp|wandb|help"


def parts(name: str, text: str) -> list[Part]:
    if name.endswith(".py"):
        return _of_python(text)
    if is_long(text):
        return [Part(text)]
    if is_shell_script(name, text):
        return normalise.parts(text, (), ())
    return [part for line in settings(name, text) for part in line]


def declared_labels(program: str) -> set[str]:
    """The doubtful options that a program's own argument parser shows to be a seed or the name of a run."""
    declared = set()
    for arguments in re.findall(r"(?:add_argument|option)\(([^()]{0,300})", program.replace("'", '"')):
        if '"-s"' in arguments and 'seed"' in arguments:
            declared.add("-s")
        said = arguments.lower()
        if ("run" in said or "experiment" in said or "save" in said) and "model" not in said and "data" not in said:
            declared |= {option for option in ("--name", "--tag", "--label", "--project") if f'"{option}"' in said}
    return declared


def is_long(text: str) -> bool:
    """Whether a text that is no Python program would take too long to reduce, so that every edit counts."""
    return len(text) > _MAX_LETTERS or text.count("\n") > _MAX_LINES


def is_shell_script(name: str, text: str) -> bool:
    return name.endswith(SHELL_SCRIPTS) or (text.startswith("#!") and "sh" in text.partition("\n")[0])


def settings(name: str, text: str) -> list[list[Part]]:
    """The parts of each setting, in the order of their keys. Lines of a list that differ only in a seed count once."""
    reduced: list[list[Part]] = []
    for key, value, is_setting in sorted(_entries(name, text), key=lambda entry: entry[0]):
        if is_setting:
            found = _of_setting(key, value)
        else:
            found = [*([Part(key)] if key else []), *normalise.parts_of_command(value, {})]
        if found and (key or [found] != reduced[-1:]):
            reduced.append(found)
    return reduced


def _of_setting(key: str, value: str) -> list[Part]:
    parent, _, last = key.rpartition(".")
    # The rules know `output_dir` and `max_epochs`, in whichever table they stand.
    if parent and roles.role(key, value) is Role.WORKLOAD and last not in _LENGTH_OR_SIZE:
        role = roles.role(last, value)
        if role is Role.LABEL and last not in ("out", "output"):
            return []
        if role is Role.TUNING:
            return [Part(f"{key}={value}", role)]
    return normalise.part_of_setting(key, value)


def _entries(name: str, text: str) -> Iterator[tuple[str, str, bool]]:
    """A dotted key, its value, and whether the value stands alone."""
    with suppress(ValueError, RecursionError):  # then it is read by its lines
        if name.endswith(".json"):
            import json  # only on this path, as the next is

            return iter(list(_flattened("", json.loads(text))))
        if name.endswith(".toml"):
            import tomllib

            return iter(list(_flattened("", tomllib.loads(text))))
    return _lines(text)


def _flattened(key: str, value: object) -> Iterator[tuple[str, str, bool]]:
    if isinstance(value, dict | list) and value:
        for name, inner in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _flattened(f"{key}.{name}" if key else str(name), inner)
    else:
        yield key, str(value), True


def _lines(text: str) -> Iterator[tuple[str, str, bool]]:
    """Of YAML, INI and plain lists. Only the nesting is read, which is all that a comparison needs."""
    parents: list[tuple[int, str]] = []  # each with its indentation
    items: Counter[str] = Counter()
    for line in normalise.without_comments(text).splitlines():
        content = line.strip()
        if content in ("", "---") or content.startswith(";"):
            continue
        if content.startswith("[") and content.endswith("]") and line[0] == "[":
            parents = [(-2, content[1:-1])]
            yield content[1:-1], "", True
            continue
        is_item = content.startswith("- ")
        indent = 2 * (len(line) - len(line.lstrip())) + is_item  # an item may stand right below its key
        while parents and parents[-1][0] >= indent:
            parents.pop()
        key = parents[-1][1] if parents else ""
        if is_item:
            items[key] += 1
            key, content = f"{key}.{items[key]}", content[2:].strip()
            parents.append((indent, key))
            indent += 3
        setting = re.fullmatch(_SETTING, content)
        if not setting:
            yield key, content, False
            continue
        key = ".".join(filter(None, (key, setting[1].strip('"'))))[-200:]
        if not setting[2]:
            parents.append((indent, key))
        yield key, setting[2].strip("\"'").replace(", ", ","), True


def _of_python(text: str) -> list[Part]:
    code = _without_prints("\n" + re.sub(_STRING_OR_COMMENT, _plain_string, text))
    # Indentation is meaning. Any other white space, and a comma before a bracket, is a formatter's.
    lines = (
        line[: len(line) - len(line.lstrip())] + "".join(line.split()) for line in code.split("\n") if line.strip()
    )
    code = re.sub(r"(?<=[(\[{,])\n\s*|,?\n\s*(?=[)\]}])", "", "\n".join(lines))
    found: list[Part] = []

    def without_value(setting: re.Match[str]) -> str:
        name, value = setting[1], setting[2].lstrip("f").strip('"')
        role = Role.LABEL if name == "help" else roles.role(name, value)
        if name.lower() in _LENGTH_OR_SIZE or role not in (Role.SERIAL, Role.LABEL, Role.TUNING):
            return setting[0]
        if role is Role.TUNING:
            found.append(Part(f"{name}={value}", role))
        return setting[0][: setting.start(2) - setting.start()]

    name = rf"(?=(?i:[\w-]{{0,40}}?(?:{_VARYING})))([\w-]{{2,60}}+)"
    code = re.sub(
        rf'add_argument\((?:"-\w",)?"--{name}"[^()\n]{{0,200}}?default={_LITERAL}(?=[,)])', without_value, code
    )
    code = re.sub(rf'(?<![\w-]){name}(?:":|(?::\w+)?=){_LITERAL}(?=[,)}}\n]|$)', without_value, code)
    return [Part(re.sub(r"(seed|seed_all|seed_everything)\(\d+\)", r"\1()", code)), *found]


def _plain_string(found: re.Match[str]) -> str:
    """Nothing for a comment or a docstring, and one kind of quotes."""
    text = found[0]
    if text.startswith("#"):
        return ""
    if text.startswith(('"""', "'''")):
        before = found.string[max(found.start() - 200, 0) : found.start()]
        starts_line = not before.rpartition("\n")[2].strip()
        return "" if starts_line and not before.rstrip().endswith(("(", ",", "[", "=", "\\")) else text
    return f'"{text[1:-1]}"' if '"' not in text and text.endswith("'") else text


def _without_prints(code: str) -> str:
    """Without the statements that print or log, unless they call something, as `print(evaluate(model))` does."""
    if "print(" not in code and "log" not in code and "tqdm.write" not in code:
        return code
    inner = rf"{_STRING}|[^()\"']++"
    arguments = rf"((?:{inner}|\((?:{inner}|\((?:{inner})*+\))*+\))*+)\)[ \t]*+(?=\n|$)"

    def without_harmless(statement: re.Match[str]) -> str:
        evaluated = re.sub(_STRING, lambda string: " ".join(re.findall(r"\{[^{}]*", string[0])), statement[1])
        return "" if set(re.findall(r"(?<!\w)(\w++)\(", evaluated)) <= _HARMLESS_CALLS else statement[0]

    return re.sub(_PRINT + arguments, without_harmless, code)
