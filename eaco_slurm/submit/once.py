"""Finds what shows in a script's text that it cannot run twice. What its programs do does not show."""

import re

from eaco_slurm.signature import directives, normalise

_LOGS = (".log", ".out", ".err")
# Each fails where its work is done, unless it has one of these letters or options.
_FAILS_AGAIN = {"mkdir": ("p", "--parents"), "ln": ("f", "--force"), "unzip": ("o", "n"), "gunzip": ("f", "k")}
_SIGNS = (">>", "tee", "mv", "rm", "sbatch", "clone", *_FAILS_AGAIN)
_LAUNCHERS = ("torchrun", "torch.distributed.", "deepspeed ", "accelerate launch")
_VARIES = ("$", "`", "XXX", "%j")


def obstacle(script: bytes) -> str:
    """The first command that a second run would fail on, or do again, in words for its owner."""
    head = directives.head(script)
    if not any(sign in head for sign in _SIGNS):
        return ""
    code = _code(head)
    first_line = head.partition("\n")[0]
    is_strict = bool(re.search(r"\bset\s+(-\w+\s+)?(-\w*e|-o errexit)", code) or re.search(r" -\w*e", first_line))
    for target in re.findall(r"""(?:>>|\btee +(?:-a|--append) ) *["']?([^\s"';|&)]+)""", code):
        if not (target.endswith(_LOGS) or target.startswith("/dev/")):
            return f"it appends to {target[:60]!r}"
    pieces = re.split(r"(&&|\|\||[;\n])", code)
    for text, joint, following in zip(pieces[::2], [*pieces[1::2], ""], [*pieces[2::2], ""], strict=True):
        words = [word for word in text.split() if word not in ("then", "else", "do", "{", "srun")]
        is_fatal = "true" not in following and following.strip() != ":" if joint == "||" else is_strict or joint == "&&"
        if words[:2] == ["if", "!"]:
            words, is_fatal = words[2:], True
        if words and (_cannot_be_undone(words) or (is_fatal and _fails_again(words))):
            return f"it runs {' '.join(words)[:60]!r}"
    return ""


def needs_node_to_itself(script: bytes) -> bool:
    """Whether it names something of which a node has one: a fixed port, or a fixed path on the node's own disk."""
    code = _code(directives.head(script))
    paths = re.findall(r"""(?<![\w/.}-])/(?:tmp|var/tmp|dev/shm)/[^\s;|&]+""", code)
    if any(not any(mark in path for mark in _VARIES) or _varies_only_by_user(path) for path in paths):
        return True
    ports = re.findall(r"""(?i)(?:(?<![a-z])port["']?[ =]+|(?:localhost|\.0\.[01])["']?[:,] ?)["']?([$\d]\w*)""", code)
    if ports:
        return any(port.isdecimal() and port != "0" for port in ports)
    return any(launcher in code for launcher in _LAUNCHERS) and "--standalone" not in code


def _code(head: str) -> str:
    return normalise.without_comments(head).replace("\\\n", " ")


def _varies_only_by_user(path: str) -> bool:
    return normalise.variables_read(path) == {"USER"} and "$(" not in path and "$$" not in path and "XXX" not in path


def _cannot_be_undone(words: list[str]) -> bool:
    """A plain `rm` is of something that must be there, such as an input; `rm -f` is how scripts tidy up."""
    return words[0] in ("mv", "sbatch", "eaco-sbatch") or (words[0] == "rm" and not _has(words, ("f", "--force")))


def _fails_again(words: list[str]) -> bool:
    if words[0] in _FAILS_AGAIN:
        return not _has(words, _FAILS_AGAIN[words[0]])
    return words[:2] == ["git", "clone"]


def _has(words: list[str], options: tuple[str, ...]) -> bool:
    letters = "".join(word for word in words if word.startswith("-") and not word.startswith("--"))
    return any(option in (words if option.startswith("--") else letters) for option in options)
