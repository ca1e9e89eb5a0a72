"""The `kiln` command. It parses and prints; the logic is elsewhere."""

import signal
import sys

from kernelkiln.cli import delivery, describe, images, nix, runs, upkeep  # noqa: F401  (they register their commands)
from kernelkiln.cli.app import Shared, app
from kernelkiln.errors import KilnError, from_os_error
from kernelkiln.progress import say

__all__ = ["main"]


def main() -> None:
    # Unwinding is what removes containers and staged files.
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    arguments = sys.argv[1:]
    split = arguments.index("--") if "--" in arguments else len(arguments)
    try:
        app(arguments[:split], prog_name="kiln", obj=Shared(trailing=tuple(arguments[split + 1 :])))
    except (KilnError, OSError) as caught:
        error = caught if isinstance(caught, KilnError) else from_os_error(caught)
        say(str(error))
        sys.exit(error.exit_code)
