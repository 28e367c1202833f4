"""Turns the bytes of a file that a person saved into text. Every submission waits for this module."""

import os
import re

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
