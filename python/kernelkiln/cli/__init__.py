"""The `kiln` command. It parses and prints; the logic is elsewhere."""

import gc
import importlib
import os
import signal
import sys
import traceback
from typing import TYPE_CHECKING

from kernelkiln.errors import InfrastructureError, KilnError, from_os_error
from kernelkiln.progress import say

if TYPE_CHECKING:
    import typer

__all__ = ["application", "main"]

# Importing one registers its commands. The help lists them in this order.
_COMMANDS = ("init", "describe", "images", "runs", "audit", "doctor", "upkeep", "nix", "delivery", "reap")


def application() -> "typer.Typer":
    for module in _COMMANDS:
        importlib.import_module(f"{__name__}.{module}")
    from kernelkiln.cli.app import app

    return app


def _keep_only(app: "typer.Typer", word: str) -> None:
    """Typer would read every command's options before it runs one."""
    if named := [
        each for each in app.registered_commands if (each.name or getattr(each.callback, "__name__", None)) == word
    ]:
        app.registered_commands = named


def main() -> None:
    # pydantic would search every installed package for them.
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "__all__")
    # Imports are most of a build that has nothing to do, and they make no garbage.
    gc.disable()
    app = application()
    from kernelkiln.cli.app import Shared

    gc.freeze()
    gc.enable()
    # Unwinding is what removes containers and staged files.
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, signal.default_int_handler)
    arguments = sys.argv[1:]
    if arguments:
        _keep_only(app, arguments[0])
    split = arguments.index("--") if "--" in arguments else len(arguments)
    try:
        app(arguments[:split], prog_name="kiln", obj=Shared(trailing=tuple(arguments[split + 1 :])))
    except (KilnError, OSError) as caught:
        error = caught if isinstance(caught, KilnError) else from_os_error(caught)
        say(str(error))
        sys.exit(error.exit_code)
    except Exception:
        # Python's own exit code would say that the project failed.
        traceback.print_exc()
        sys.exit(InfrastructureError.exit_code)
