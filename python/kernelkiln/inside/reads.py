"""Notes which source files a project's own build code reads: an edit to one can change compiled code."""

from __future__ import annotations

import os
import re
import sys
import sysconfig
from types import FrameType
from typing import Any

ANY_FILE = "*"
_STARTS_A_PROGRAM = ("subprocess.Popen", "os.system", "os.posix_spawn", "os.exec")
_PYTHON = re.compile(r"\bpython[\d.]*['\"\s]|\.py\b")


def watch(source: str) -> set[str]:
    """The set fills as the build runs. Names are relative to `source`, which ends in a slash."""
    read: set[str] = set()
    standard = (sysconfig.get_path("stdlib"), "<frozen")

    def is_projects_doing(frame: FrameType | None) -> bool:
        """The back end only copies files. setup.py runs under a bare name."""
        while (
            frame and frame.f_code.co_filename.startswith(standard) and "site-packages" not in frame.f_code.co_filename
        ):
            frame = frame.f_back
        caller = frame.f_code.co_filename if frame else "/"
        return caller.startswith(source) or not os.path.isabs(caller)

    def hook(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open" and not isinstance(arguments[0], int):
            path = os.path.abspath(os.fsdecode(arguments[0]))
            if path.startswith(source) and is_projects_doing(sys._getframe(1)):
                read.add(path[len(source) :])
        # A back end may run a module to learn its version.
        elif event == "exec":
            path = os.path.abspath(getattr(arguments[0], "co_filename", "/"))
            if path.startswith(source) and path.endswith(".py"):
                read.add(path[len(source) :])
        # What another Python reads cannot be seen from here.
        elif event in _STARTS_A_PROGRAM and _PYTHON.search(repr(arguments[:2])) and is_projects_doing(sys._getframe(1)):
            read.add(ANY_FILE)

    sys.addaudithook(hook)
    return read
