"""Notes what of the wheel an import depends on, so that an edit to the rest need not be imported again."""

from __future__ import annotations

import os
import sys
import threading
from types import CodeType, FrameType, FunctionType
from typing import Any

FILE = "import-trace.json"
# After one of these, code can run unseen.
_ESCAPES = ("subprocess.Popen", "os.system", "os.posix_spawn", "os.fork", "sys.settrace")


class Trace:
    def __init__(self, site: str) -> None:
        self.site = os.path.join(site, "")
        self.called: dict[str, set[str]] = {}
        self.read: set[str] = set()
        self.escaped = False
        threading.settrace(self._on_call)
        sys.settrace(self._on_call)
        sys.addaudithook(self._on_event)

    def result(self) -> dict[str, Any] | None:
        """The functions that ran or were inspected in each file, and the files that were read as text."""
        if self.escaped:
            return None
        return {"called": {file: sorted(names) for file, names in self.called.items()}, "read": sorted(self.read)}

    def _on_call(self, frame: FrameType, event: str, argument: Any) -> None:
        self._note(frame.f_code)

    def _note(self, code: CodeType) -> None:
        if code.co_filename.startswith(self.site):
            self.called.setdefault(code.co_filename[len(self.site) :], set()).add(code.co_name)

    def _on_event(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event == "object.__getattr__":
            # A compiler such as numba works from the bytecode. Asking for it here raises this event again.
            if arguments[1] == "__code__" and isinstance(arguments[0], FunctionType):
                self._note_inspected(arguments[0])
        elif event == "open" and not isinstance(arguments[0], int):
            path = os.path.abspath(os.fsdecode(arguments[0]))
            if path.startswith(self.site) and _is_an_import(sys._getframe(1)):
                # A file that does not compile never runs, and its error may be caught.
                self.called.setdefault(path[len(self.site) :], set()).add("<module>")
            elif path.startswith(self.site):
                self.read.add(path[len(self.site) :])
        elif event in _ESCAPES and not (event == "sys.settrace" and _starts_a_thread(sys._getframe(1))):
            self.escaped = True

    def _note_inspected(self, function: FunctionType) -> None:
        if sys._getframe(2).f_globals is not globals():
            self._note(function.__code__)


def _is_an_import(frame: FrameType) -> bool:
    """As against a loader that is asked for a file's text."""
    return frame.f_code.co_name == "get_data" and bool(frame.f_back and frame.f_back.f_code.co_name == "get_code")


def _starts_a_thread(frame: FrameType) -> bool:
    return frame.f_code.co_name == "_bootstrap_inner"
