"""Reads the text files that people save. Every submission waits for this module."""

import os
import re
import tomllib
from typing import Any

import webencodings

from eaco_slurm.errors import EacoError


def decode(raw: bytes, errors: str = "strict") -> str:
    """UTF-8, or what a byte-order mark says, with plain line ends. `errors` is as for `bytes.decode`."""
    text, _ = webencodings.decode(raw, "utf-8", errors)
    return re.sub(r"\r\n?", "\n", text)


def read_text(path: os.PathLike[str], errors: str = "strict") -> str:
    try:
        with open(path, "rb") as file:
            return decode(file.read(), errors)
    except OSError as error:
        raise EacoError(f"cannot read {path}: {error.strerror}") from error
    except UnicodeError as error:
        raise EacoError(f"{path} is not UTF-8 text; save it as that") from error


def parse_toml(text: str) -> dict[str, Any]:
    # Text copied from a web page has spaces that do not break, and no setting wants one.
    text = text.replace("\xa0", " ")
    try:
        return tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        place = re.search(r"at line (\d+)", str(error))
        line = text.split("\n")[int(place[1]) - 1] if place else text.rstrip().rpartition("\n")[2]
        raise EacoError(f"{line.strip()[:60]!a} is not valid TOML: {error}") from error
