"""sandbox.py SETTINGS COMMAND...: runs a command in the host's file system, with /kiln laid out as in an image.

SETTINGS is JSON: `mounts` (name under /kiln to folder), `network`, `cwd` and `root` (an empty folder).
"""

from __future__ import annotations

import ctypes
import fcntl
import json
import os
import socket
import struct
import sys
from pathlib import Path

CLONE_NEWNS, CLONE_NEWUSER, CLONE_NEWNET = 0x20000, 0x10000000, 0x40000000
MS_BIND, MS_REC, MS_SLAVE = 0x1000, 0x4000, 0x80000
SIOCSIFFLAGS, IFF_UP = 0x8914, 1

libc = ctypes.CDLL(None, use_errno=True)


def checked(result: int, what: str) -> None:
    if result != 0:
        raise OSError(ctypes.get_errno(), f"{what}: {os.strerror(ctypes.get_errno())}")


def mount(source: str | Path, target: str | Path, kind: bytes | None, flags: int) -> None:
    checked(
        libc.mount(os.fsencode(source), os.fsencode(target), kind, ctypes.c_ulong(flags), None),
        f"mount {source}",
    )


def enter_namespaces(network: bool) -> None:
    uid, gid = os.getuid(), os.getgid()
    flags = CLONE_NEWNS | (0 if network else CLONE_NEWNET)
    if libc.unshare(flags) != 0:
        checked(libc.unshare(flags | CLONE_NEWUSER), "unshare")
        Path("/proc/self/setgroups").write_text("deny")
        Path("/proc/self/uid_map").write_text(f"{uid} {uid} 1")
        Path("/proc/self/gid_map").write_text(f"{gid} {gid} 1")
    if not network:
        with socket.socket() as control:
            fcntl.ioctl(control, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))


def make_root(root: Path, mounts: dict[str, str]) -> None:
    # Nothing mounted from here on is seen outside.
    mount("none", "/", None, MS_REC | MS_SLAVE)
    mount("tmpfs", root, b"tmpfs", 0)
    binds = {root / "kiln" / name: Path(folder) for name, folder in mounts.items()}
    for entry in Path("/").iterdir():
        if entry.is_symlink():
            (root / entry.name).symlink_to(os.readlink(entry))
        elif entry.is_dir() and entry.name != "kiln":
            binds[root / entry.name] = entry
    for target, folder in binds.items():
        target.mkdir(parents=True)
        mount(folder, target, None, MS_BIND | MS_REC)


def main() -> None:
    settings = json.loads(sys.argv[1])
    enter_namespaces(settings["network"])
    make_root(Path(settings["root"]), settings["mounts"])
    os.chroot(settings["root"])
    os.chdir(settings["cwd"])
    os.execvp(sys.argv[2], sys.argv[2:])


if __name__ == "__main__":
    main()
