"""What makes a folder of packages a Python environment."""

from __future__ import annotations

import subprocess
from pathlib import Path

import step

IMAGE_PREFIX = "/kiln"


def write_venv(venv: Path, prefix: str, python: str) -> None:
    """A venv over PREFIX/conda's Python, as in an image."""
    (venv / "bin").mkdir(parents=True, exist_ok=True)
    (venv / "lib64").symlink_to("lib")
    for name in ("python", "python3", python):
        (venv / "bin" / name).symlink_to(f"{prefix}/conda/bin/python")
    (venv / "pyvenv.cfg").write_text(f"home = {prefix}/conda/bin\ninclude-system-site-packages = true\n")


def compile_bytecode(folder: Path, prefix: str, inside: str) -> None:
    """A store is read-only, so Python would otherwise compile torch at every import."""
    arguments = [f"{inside}/bytecode.py", str(folder), prefix, str(step.STORE_TIME)]
    subprocess.run([*step.command("python"), "-B", "-S", *arguments], check=True)
