"""Writes node names as Slurm does."""

import re
from collections import defaultdict
from collections.abc import Iterable
from itertools import groupby


def compress(names: Iterable[str]) -> str:
    """`gpu1,gpu2,gpu3` as `gpu[1-3]`."""
    numbers: dict[str, list[str]] = defaultdict(list)
    plain = []
    for name in sorted(set(names), key=lambda name: (len(name), name)):
        if found := re.fullmatch(r"(.*?)([0-9]+)", name):
            numbers[found[1]].append(found[2])
        else:
            plain.append(name)
    return ",".join(sorted([*plain, *(prefix + _ranges(written) for prefix, written in numbers.items())]))


def _ranges(numbers: list[str]) -> str:
    if len(numbers) == 1:
        return numbers[0]
    runs = groupby(enumerate(numbers), key=lambda item: (int(item[1]) - item[0], len(item[1])))
    spans = ([number for _, number in run] for _, run in runs)
    return "[" + ",".join(span[0] if len(span) == 1 else f"{span[0]}-{span[-1]}" for span in spans) + "]"
