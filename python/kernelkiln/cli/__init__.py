"""The `kiln` command. It parses and prints; the logic is elsewhere."""

import gc
import signal
import sys
import traceback

from kernelkiln.errors import InfrastructureError, KilnError, from_os_error
from kernelkiln.progress import say

__all__ = ["main"]


def main() -> None:
    # Imports are most of a build that has nothing to do, and they make no garbage.
    gc.disable()
    from kernelkiln.cli import (  # noqa: F401  (they register commands)
        audit,
        delivery,
        describe,
        doctor,
        images,
        init,
        nix,
        reap,
        runs,
        upkeep,
    )
    from kernelkiln.cli.app import Shared, app

    gc.freeze()
    gc.enable()
    # Unwinding is what removes containers and staged files.
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, signal.default_int_handler)
    arguments = sys.argv[1:]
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
