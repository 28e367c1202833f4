"""Finds the folders that are not Python: a wheel carries them in the package, a checkout beside it."""

from pathlib import Path


def folder(name: str) -> Path:
    package = Path(__file__).parent
    return package / "shipped" / name if (package / "shipped").is_dir() else package.parent / name
