"""What git says of a checkout."""

import subprocess
from pathlib import Path

from kernelkiln.receipt import Commit


def git(folder: Path, *arguments: str) -> str | None:
    """The output, or None outside a repository or without git."""
    command = ["git", "--no-optional-locks", *arguments]
    try:
        return subprocess.run(command, cwd=folder, capture_output=True, check=True).stdout.decode(errors="replace")
    except (OSError, subprocess.CalledProcessError):
        return None


def head(folder: Path) -> Commit | None:
    if not (described := git(folder, "log", "-1", "--no-show-signature", "--format=%H %ct")):
        return None
    name, seconds = described.split()
    edited = git(folder, "status", "--porcelain", "--untracked-files=no", ".")
    return Commit(id=name, time=int(seconds), edited=bool(edited))
