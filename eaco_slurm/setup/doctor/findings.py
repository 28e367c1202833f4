"""What a check finds."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Finding:
    result: Literal["ok", "skipped", "warning", "failure"]
    message: str
    fix: str | None = None


def ok(message: str) -> Finding:
    return Finding("ok", message)


def skipped(why: str) -> Finding:
    return Finding("skipped", why)


def warning(message: str, fix: str) -> Finding:
    """EaCO is safe, but saves less or guards less than it could."""
    return Finding("warning", message, fix)


def failure(message: str, fix: str) -> Finding:
    """The step does not work, or breaks something that the site relies on."""
    return Finding("failure", message, fix)
