"""Splits a script into its commands, and drops those that only report or tidy up."""

import re

from eaco_slurm.signature.roles import CONFIGS, PROGRAMS

_STATEMENT = re.compile(
    r"""((?:'[^'\n]*+'|"(?:\\.|[^"\\\n])*+"|\\.|\$\([^()\n]*+\)|>&|&>|\|(?!\|)&?|[^;&|\n])++)(&(?!&))?"""
)
_KEYWORDS = ("then", "else", "do", "{")
_WRAPPERS = ("time", "/usr/bin/time", "exec", "nohup", "unbuffer", "stdbuf")
_CHATTER = frozenset(
    """
    echo printf logger cat head tail wc ls tree du df free ps pwd date hostname whoami id uname uptime lscpu nproc which
    printenv nvidia-smi gpustat squeue sinfo sacct sstat seff mkdir touch chmod rm rmdir sync exit true
    """.split()  # noqa: SIM905
)
_REPORTS = {
    "git": ("status", "log", "diff", "rev-parse", "describe", "show", "branch"),
    "pip": ("list", "freeze", "show"),
    "conda": ("list", "info"),
    "module": ("list", "avail"),
    "scontrol": ("show",),
    "env": ("", "|", ">"),
}
_FILTERS = ("grep", "sort", "head", "tail", "wc", "cut", "tr", "tee", "mail")
_LOG_WORDS = {"log", "logs", "logfile", "out", "err", "null", "stderr", "results", "status", "done", "times"}


def without_chatter(code: str) -> list[str]:
    """The commands of a script that has no comments. One that runs in the background keeps its `&`."""
    # What such a function or block prints is a value.
    functions = set(re.findall(r"(?m)^[ \t]*(?:function +)?(\w+) *(?:\(\)|\{)", code)) if "{" in code else set()
    is_captured = "$(\n" in code or bool(functions and functions & set(re.findall(r"(?:\$\(|`) *(\w+)", code)))
    kept: list[str] = []
    for text, background in _STATEMENT.findall(code):
        words = text.split()
        while words and words[0] in _KEYWORDS:
            kept.append(words.pop(0))
        words = _unwrapped(words)
        if words and (is_captured or not _is_chatter(words)):
            kept.append(" ".join([*_without_tee(words), background]).strip())
            _drop_empty_test(kept)
    return _without_timers(kept)


def _unwrapped(words: list[str]) -> list[str]:
    """Without `time`, `python -u` and the like."""
    if words and words[0] in _WRAPPERS:
        words = words[next((n for n, word in enumerate(words) if n and not word.startswith("-")), len(words)) :]
    plain: list[str] = []
    for word in words:
        before = plain[-1].rpartition("/")[2] if plain else ""
        if not (word in ("-u", "--unbuffered", "-l", "--label") and before.startswith(("python", "srun"))):
            plain.append("python" if word == "python3" else word)
    return plain


def _without_tee(words: list[str]) -> list[str]:
    ending = [word for word in words[-4:] if word != "-a"][-3:]
    if ending[:2] in (["|", "tee"], ["|&", "tee"]) and not ending[-1].strip("\"'").endswith(PROGRAMS + CONFIGS):
        return words[: len(words) - 1 - words[::-1].index(ending[0])]
    return words


def _is_chatter(words: list[str]) -> bool:
    if not _reports(words):
        return False
    text = " ".join(words)
    if not all(_reports(inner.split()) for inner in re.findall(r"(?:\$\((?!\()|`(?=\w))([^()`]*)", text)):
        return False
    bare = re.sub(r"""'[^']*'|"[^"]*\"""", _masked, text)
    if "<" in bare or not all(command in _FILTERS for command in re.findall(r"\| *(\S*)", bare)):
        return False
    # What an `echo` or a `cat` writes to any other file may be the job's input.
    targets = re.findall(r"(?:>+|\btee(?: -a)?) *([^\s>]+)", bare)
    is_text = words[0] in ("echo", "printf", "cat", "head", "tail")
    return not is_text or all(map(_is_log, targets))


def _masked(quoted: re.Match[str]) -> str:
    """A quoted path stays. Of any other text nothing is left that could pass for a pipe or a redirection."""
    return "text" if set(quoted[0]) & set(" |<>") else quoted[0][1:-1]


def _is_log(target: str) -> bool:
    words = re.split(r"[^a-z]+", target.rpartition("/")[2].lower())
    return target.startswith("&") or not (_LOG_WORDS.isdisjoint(words) or target.endswith(PROGRAMS + CONFIGS))


def _reports(words: list[str]) -> bool:
    command, first, *_ = [*words, "", ""]
    if command == "srun" and first in ("hostname", "nvidia-smi"):
        return True
    if command == "set":
        return first.startswith(("-", "+")) and "--" not in words
    if command in _CHATTER:
        return not (first in ("=", "+=", ":") and command != "echo")  # `df = ...` in an inlined program
    return first in _REPORTS.get(command, ()) or (len(words) == 2 and first in ("--version", "-V"))


def _drop_empty_test(kept: list[str]) -> None:
    """`if [ $? -ne 0 ]; then echo failed; fi` is nothing without its `echo`."""
    for ending in (["then", "fi"], ["then", "else", "fi"]):
        start = len(kept) - len(ending) - 1
        if start >= 0 and kept[start + 1 :] == ending and kept[start].startswith("if ["):
            del kept[start:]


def _without_timers(statements: list[str]) -> list[str]:
    """Without `start=$(date)` or `status=$?`, where only chatter read the variable."""
    timers = {text for text in statements if _is_timer(text)}
    if not timers:
        return statements
    read = set(re.findall(r"\w+", " ".join(text for text in statements if text not in timers)))
    if any(text.partition("=")[0] in read and "$((" in text for text in timers):
        return statements  # one that counts may be computed from the others
    return [text for text in statements if text not in timers or text.partition("=")[0] in read]


def _is_timer(text: str) -> bool:
    name, _, value = text.partition("=")
    is_whole = " " not in value or value.endswith((")", ')"'))  # and not the prefix of a command
    return name.isidentifier() and is_whole and value.lstrip('"').startswith(("$(date", "$?", "$((", "$SECONDS"))
