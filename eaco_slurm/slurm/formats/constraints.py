"""Evaluates `--constraint` against a node's features."""

import re
from collections.abc import Set


def is_simple(expression: str) -> bool:
    """Whether it speaks of each node alone. Counts and square brackets speak of the allocation as a whole."""
    return not re.search(r"[\[\]*]", expression)


def holds(expression: str, features: Set[str]) -> bool:
    """Slurm reads `&` and `|` from left to right, with no precedence but that of parentheses."""
    outer: list[tuple[bool, str]] = []
    value, operator = True, "&"
    for token in re.findall(r"[&,|()]|[^&,|()]+", expression):
        if token in "&,|":
            operator = token
        elif token == "(":
            outer.append((value, operator))
            value, operator = True, "&"
        else:
            operand = value if token == ")" else token in features
            if token == ")" and outer:
                value, operator = outer.pop()
            value = (value or operand) if operator == "|" else (value and operand)
    return value
