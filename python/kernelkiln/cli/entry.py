"""Runs one command, and turns its errors and signals into exit codes."""

import contextlib
import gc
import importlib
import os
import signal
import sys
import threading
import traceback
from collections.abc import Iterator
from typing import TYPE_CHECKING

from kernelkiln.core.errors import InfrastructureError, KilnError, from_os_error
from kernelkiln.core.progress import say

if TYPE_CHECKING:
    import typer

_INTERRUPTED = 130
# Importing one of these modules registers its commands. The help lists them in this order.
_COMMANDS = (
    "init",
    "describe",
    "images",
    "runs",
    "dev",
    "audit",
    "diff",
    "doctor",
    "upkeep",
    "nix",
    "delivery",
    "reap",
)


def application() -> "typer.Typer":
    """Return the application with all its commands registered."""
    for module in _COMMANDS:
        importlib.import_module(f"{__package__}.{module}")
    from kernelkiln.cli.app import app

    return app


def _keep_only(app: "typer.Typer", word: str) -> None:
    """Drop every command except the one named `word`, since Typer spends time on each before it runs one."""
    if named := [
        each for each in app.registered_commands if (each.name or getattr(each.callback, "__name__", None)) == word
    ]:
        app.registered_commands = named


@contextlib.contextmanager
def _unwinding_on_signals(interrupted: threading.Event) -> Iterator[None]:
    """Turn the signals that end a program into KeyboardInterrupt, since unwinding removes containers and files."""

    def interrupt(*_: object) -> None:
        interrupted.set()
        raise KeyboardInterrupt

    numbers = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
    before = {each: signal.signal(each, interrupt) for each in numbers if signal.getsignal(each) != signal.SIG_IGN}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def run() -> None:
    # Otherwise pydantic searches every installed package for plugins, which is slow.
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "__all__")
    # Imports take most of the time of a cached build. They make no garbage, so the collector only slows them.
    gc.disable()
    app = application()
    from kernelkiln.cli.app import Shared

    gc.freeze()
    gc.enable()
    arguments = sys.argv[1:]
    if arguments:
        _keep_only(app, arguments[0])
    split = arguments.index("--") if "--" in arguments else len(arguments)
    interrupted = threading.Event()
    try:
        with _unwinding_on_signals(interrupted):
            app(arguments[:split], prog_name="kiln", obj=Shared(trailing=tuple(arguments[split + 1 :])))
    except KeyboardInterrupt:
        sys.exit(_INTERRUPTED)
    except Exception as caught:
        # An import, a clean-up or a library's native code can turn KeyboardInterrupt into another error.
        # kiln's own errors are still shown, since one may say that a rented machine could not be deleted.
        if interrupted.is_set() and not isinstance(caught, KilnError):
            sys.exit(_INTERRUPTED)
        if isinstance(caught, KilnError | OSError):
            error = caught if isinstance(caught, KilnError) else from_os_error(caught)
            say(str(error))
            sys.exit(error.exit_code)
        # Python would exit with 1, which in kiln means that the user's project failed.
        traceback.print_exc()
        sys.exit(InfrastructureError.exit_code)
