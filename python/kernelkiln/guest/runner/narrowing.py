"""Selects test paths. The paths among a user's pytest arguments narrow each suite, and never add to it."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path

_TAKE_A_VALUE = ("-k", "-m", "-c", "-p", "-o", "--deselect", "--ignore", "--ignore-glob", "--cov", "--confcutdir")


def split(arguments: Sequence[str], root: Path) -> tuple[list[str], list[str]]:
    """Split pytest's arguments into the files, folders and tests that they name, and all the others."""
    named, others = [], []
    for before, argument in zip(["", *arguments], arguments):
        path, colons, test = argument.partition("::")
        # Path.exists raises an error for an argument that is too long to be a file's name.
        if before not in _TAKE_A_VALUE and path and os.path.exists(root / path):
            named.append(os.path.normpath(path) + colons + test)
        else:
            others.append(argument)
    return named, others


def within(suite_paths: Sequence[str], named: Sequence[str]) -> list[str]:
    def contains(outer: str, inner: str) -> bool:
        return outer in (".", inner) or inner.startswith((f"{outer}/", f"{outer}::", f"{outer}["))

    if not named:
        return list(suite_paths)
    pairs = [(a, b) for path in suite_paths for name in named for a, b in ((path, name), (name, path))]
    return list(dict.fromkeys(inner for outer, inner in pairs if contains(outer, inner)))


def without_tests(paths: Sequence[str]) -> list[str]:
    return list(dict.fromkeys(path.partition("::")[0] for path in paths))


def within_file(file: str, paths: Sequence[str]) -> list[str]:
    """Return the whole file, or only those of its tests that `paths` names."""
    named = [path for path in paths if path.startswith(f"{file}::")]
    whole = any(path in (".", file) or file.startswith(f"{path}/") for path in paths)
    return named if named and not whole else [file]
