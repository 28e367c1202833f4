"""Which numbers in a plain line of a log could count a job's work, judged by the words around them.

Lines that differ only in their digits have one *shape*, which is examined once.
"""

import re
from enum import IntEnum
from functools import lru_cache
from typing import NamedTuple

from eaco_slurm.agent.progress.output import NOT_TRAINING, WORD, without_escapes

MAX_FIELDS = 8
READ_BYTES = 512  # of a line; a counter comes before the many figures that make a line longer

_DIGITS = re.compile(rb"[0-9]+")
_THOUSANDS_COMMA = re.compile(rb",(?<=[0-9],)(?=[0-9]{3}(?![0-9]|\.[0-9]))")

# These match in a shape, where each run of digits is one 0. A date, a clock or 1e-05 is one numeral.
_NUMERAL = re.compile(rb"0(?:[.:-]0|e[-+]?0| */ *0| of 0)*")
_OUT_OF_TOTAL = re.compile(rb"0(?: */ *| of )0")
_CLOCK_FOLLOWS = re.compile(rb"[ ,-]+0:0")
_LETTERS = re.compile(rb"[a-z]+")
_NEXT_WORD = re.compile(rb"[^a-z0]*([a-z]*)")
_PHRASE_END = re.compile(rb"[,;|]")
_UNIT = re.compile(
    rb"[a-z%]|/s\b| ?(?:%|[mun]?s|secs?|(?:milli)?seconds?|mins?|minutes?|h|hrs?|hours?|days?|[kmgt]i?b|w|correct"
    rb"|[a-z]+(?:/s|/sec| per))(?![a-z_]| ?[:=])"
)

_STEP_NAME = re.compile(rb"[a-z]*(?:steps?|iters?|iterations?|updates?)|it|itr|batch|batches")
_STEPS_AFTER = (b"steps", b"iters", b"iterations", b"updates", b"batches")
_EPOCH_NAMES = (b"epoch", b"epochs", b"ep")
_INDEX_WORDS = (b"idx", b"index", b"id", b"num", b"no", b"count")  # `batch_idx` is named by `batch`
_NO_COUNTER = re.compile(
    rb"[a-z]*(?:time|stamp|clock|loss)|elapsed|wall|duration|took|date|eta|left|remaining|t|ts|m?s|secs?|seconds|minutes"
    rb"|hours|per|lr|rate|scale|norm|ppl|acc|accuracy|correct|score|reward|best|patience|skipped|mem|memory|size|len"
    rb"|length|speed|throughput|[a-z]ps|rank|gpu|pid|worker|node|port|retry|attempt"
)
_OTHER_PHASE = re.compile(NOT_TRAINING.pattern + rb"|compil[a-z]+|autotun[a-z]+|pre(?:par|process)[a-z]+|saved|loaded")


class Kind(IntEnum):
    """In order of preference."""

    STEP = 0  # named like a step, an iteration or a batch
    EPOCH = 1
    BESIDE_METRIC = 2  # of any other name or none, in a line that also has a figure such as a loss
    EPOCH_FRACTION = 3
    BARE = 4  # of any other name or none, with no such figure: it may well count some preparation


class Identity(NamedTuple):
    """What tells one counter from the others, in every line that shows it."""

    kind: Kind
    name: bytes
    next_word: bytes
    other_phase: bool
    repeat: int  # how many like it come earlier in the line


class Field(NamedTuple):
    identity: Identity
    place: int  # among the line's runs of digits; a total or a fraction comes next
    has_total: bool


class Layout(NamedTuple):
    fields: tuple[Field, ...]
    other_phase: bool  # the line speaks of evaluating, saving, compiling or the like
    is_bare: bool = False  # it has bare counters at most, and speaks of no other phase


def shape_of(line: bytes) -> bytes:
    return _DIGITS.sub(b"0", _plain(line))


def numbers_in(line: bytes) -> list[bytes]:
    """Its runs of digits, one for each 0 of its shape."""
    return _DIGITS.findall(_plain(line))


def _plain(line: bytes) -> bytes:
    return _THOUSANDS_COMMA.sub(b"", without_escapes(line[:READ_BYTES]))


@lru_cache(maxsize=1024)
def layout(shape: bytes) -> Layout:
    shape = shape.lower()
    other_phase = any(map(_OTHER_PHASE.fullmatch, _LETTERS.findall(shape)))
    numerals = list(_NUMERAL.finditer(shape))
    has_metric = any(b"." in found[0] and b":" not in found[0] and not _has_unit(found) for found in numerals)
    fields: list[Field] = []
    previous_end = 0
    for found in numerals:
        before, previous_end = shape[previous_end : found.start()], found.end()
        if len(fields) == MAX_FIELDS or (other_phase and _names_other_phase(before)):
            break
        if identity := _identify(found, before, has_metric):
            repeat = sum(field.identity[:3] == identity[:3] for field in fields)
            identity = identity._replace(other_phase=other_phase, repeat=repeat)
            fields.append(Field(identity, shape.count(b"0", 0, found.start()), _has_total(found)))
    telling = _most_telling(fields)
    is_bare = not other_phase and all(field.identity.kind is Kind.BARE for field in telling)
    return Layout(telling, other_phase, is_bare)


def _identify(found: re.Match[bytes], before: bytes, has_metric: bool) -> Identity | None:
    """None if the numeral is no counter. `before` is the text since the numeral before it."""
    if _has_unit(found) or before.endswith((b"-", b"+", b".", b"_")):
        return None
    words = _name_words(before)
    name = words[-1] if words else b""
    next_word = _next_word(found)
    kind = _kind(name, next_word, has_metric)
    if found[0] == b"0.0" and kind is Kind.EPOCH:
        kind = Kind.EPOCH_FRACTION
    elif found[0] != b"0" and not _has_total(found):
        return None
    if kind in (Kind.BESIDE_METRIC, Kind.BARE):
        is_counter = not (before[-1:].isalpha() or _is_date(found) or any(map(_NO_COUNTER.fullmatch, words)))
    else:
        is_counter = not _measures_steps(before, words)
    if not is_counter or (kind not in (Kind.EPOCH, Kind.EPOCH_FRACTION) and _OTHER_PHASE.fullmatch(next_word)):
        return None
    return Identity(kind, name, next_word, other_phase=False, repeat=0)


def _kind(name: bytes, next_word: bytes, has_metric: bool) -> Kind:
    if name in _EPOCH_NAMES:
        return Kind.EPOCH
    if _STEP_NAME.fullmatch(name) or next_word in _STEPS_AFTER:
        return Kind.STEP
    return Kind.BESIDE_METRIC if has_metric else Kind.BARE


def _name_words(before: bytes) -> list[bytes]:
    """The last few words before a numeral. In a table, the name has a cell of its own."""
    phrase = _PHRASE_END.split(before[-80:].rstrip(b" |"))[-1]
    words: list[bytes] = _LETTERS.findall(phrase)[-3:]
    if len(words) > 1 and words[-1] in _INDEX_WORDS:
        words.pop()
    return words


def _measures_steps(before: bytes, words: list[bytes]) -> bool:
    """As in `ms/step`, `time per iteration` or `best_epoch`. The word before a plain `step` may be any unit."""
    if len(words) < 2 or not _NO_COUNTER.fullmatch(words[-2]):
        return bool(words and _NO_COUNTER.fullmatch(words[-1]))
    joined = any(words[-2] + mark + words[-1] in before for mark in (b"/", b"_"))
    return joined or words[-2] in (b"per", b"best", b"skipped")


def _names_other_phase(before: bytes) -> bool:
    """`Test:` and `eval_step` do. `val loss` and `val_loss` are only figures, which a training line may repeat."""
    name_parts = _LETTERS.findall(b"".join(WORD.findall(before)[-1:]))
    if name_parts and _STEP_NAME.fullmatch(name_parts[-1]) and any(map(_OTHER_PHASE.fullmatch, name_parts)):
        return True
    return any(map(_OTHER_PHASE.fullmatch, WORD.findall(before)))


def _most_telling(fields: list[Field]) -> tuple[Field, ...]:
    """Beside a step or a count out of a total, a number of unknown meaning is more likely a rank or a clock."""
    named = [field for field in fields if field.identity.kind not in (Kind.BESIDE_METRIC, Kind.BARE)]
    if any(field.identity.kind is Kind.STEP for field in named):
        return tuple(named)
    if any(field.has_total and field not in named for field in fields):
        return tuple(field for field in fields if field.has_total or field in named)
    return tuple(fields)


def _has_total(found: re.Match[bytes]) -> bool:
    return bool(_OUT_OF_TOTAL.fullmatch(found[0]))


def _has_unit(found: re.Match[bytes]) -> bool:
    return bool(_UNIT.match(found.string, found.end()))


def _is_date(found: re.Match[bytes]) -> bool:
    """As in `12/25 17:46:04` or `Dec 25 17:46:04`, at the start of a line."""
    return b"0" not in found.string[: found.start()] and bool(_CLOCK_FOLLOWS.match(found.string, found.end()))


def _next_word(found: re.Match[bytes]) -> bytes:
    following = _NEXT_WORD.match(found.string, found.end())
    return following[1] if following else b""
