"""A few bits for each word of a command: enough to say which of a job's words an earlier run lacked, and no more."""

from collections.abc import Iterable, Sequence

from eaco_slurm.api.digest import sha256
from eaco_slurm.api.marker import MAX_SKETCH, sketch_entries
from eaco_slurm.signature.normalise import Part
from eaco_slurm.signature.roles import Role

_LETTERS = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-_"
_MOST_NAMED = 6
_PLAIN = "--"  # starts the sketch of a plain run, whose files and folder nobody saw

Entries = dict[str, str]  # two letters, and what to call them


def of_words(parts: Sequence[Part]) -> Entries:
    """From the end, where the main command is, in case not all fit."""
    return {code(part.text): _label(part.text) for part in reversed(parts) if part.role is not Role.TUNING}


def of_plain_run(parts: Sequence[Part]) -> str:
    return joined([_PLAIN, *of_words(parts)])


def code(text: str) -> str:
    first, second = sha256(text.encode(errors="backslashreplace"))[:2]
    return _LETTERS[first % 64] + _LETTERS[second % 64]


def joined(entries: Iterable[str]) -> str:
    return "".join(entries)[:MAX_SKETCH]


def difference(files: Entries, words: Entries, nearest: str) -> str:
    """What sets a job apart from the run with the sketch `nearest`; empty if the sketches show nothing."""
    own = {_PLAIN: ""} | words if nearest.startswith(_PLAIN) else files | words
    mine, theirs = sketch_entries(joined(own)), sketch_entries(nearest)
    new = [label for entry, label in own.items() if entry in mine - theirs]
    if new:
        more = f", and {len(new) - _MOST_NAMED} more" if len(new) > _MOST_NAMED else ""
        return ", ".join(new[:_MOST_NAMED]) + more
    gone = len(theirs - mine)
    return f"that run had {gone} more {'word or file' if gone == 1 else 'words or files'}" if gone else ""


def _label(text: str) -> str:
    word = text.removeprefix("=")
    return repr(word.replace("=", " ", 1) if word.startswith("-") else word)[:60]
