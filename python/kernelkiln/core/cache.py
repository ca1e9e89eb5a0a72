"""Provides the cache folder, and ways of writing to it that are safe from a kill and from a second run."""

import contextlib
import fcntl
import functools
import json
import os
import re
import shutil
import stat
import uuid
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

import platformdirs
from filelock import FileLock, Timeout

from kernelkiln.core import digest, interrupt
from kernelkiln.core.errors import InfrastructureError
from kernelkiln.core.holds import Holds, Reservation

T = TypeVar("T")

# An entry that has a file of this name is never removed to make room.
KEEP = ".keep"
_IN_USE = "in-use.lock"
_OWN_ENTRY = re.compile(r"([0-9a-f]{16}){1,4}(\.json)?|kiln-\w+")


@dataclass(frozen=True)
class Cache:
    root: Path
    holds: Holds = field(default_factory=Holds, compare=False, repr=False)

    @classmethod
    def located(cls) -> "Cache":
        return cls(Path(os.environ.get("KILN_CACHE") or platformdirs.user_cache_dir("kernelkiln")).resolve())

    @classmethod
    @functools.cache
    def default(cls) -> "Cache":
        """Return the user's cache, marked as in use until this process ends."""
        cache = cls.located()
        fcntl.flock(os.open(cache.area("locks") / _IN_USE, os.O_RDWR | os.O_CREAT, 0o666), fcntl.LOCK_SH)
        return cache

    @classmethod
    @contextlib.contextmanager
    def in_use(cls) -> Iterator["Cache"]:
        """Yield the user's cache, marked as in use until the block ends."""
        with cls.located().holding() as cache, (cache.area("locks") / _IN_USE).open("a") as marker:
            fcntl.flock(marker, fcntl.LOCK_SH)
            yield cache

    def hold(self, *entries: Path) -> None:
        """Mark entries as used, and keep every run from removing them to make room."""
        self.holds.add(self.area("locks"), entries)

    def reserve(self, *reservations: Reservation) -> None:
        """Tell the runs that make room that this one is about to write these bytes."""
        self.holds.reserve(self.area("locks"), reservations)

    @contextlib.contextmanager
    def holding(self) -> Iterator["Cache"]:
        """Yield the same cache, with holds that end with the block and not with the process."""
        inner = Cache(self.root)
        try:
            yield inner
        finally:
            inner.holds.release()

    @contextlib.contextmanager
    def alone(self) -> Iterator[None]:
        """Keep other runs out of the cache. Raise BlockingIOError if one is using it."""
        with (self.area("locks") / _IN_USE).open("a") as marker:
            fcntl.flock(marker, fcntl.LOCK_EX | fcntl.LOCK_NB)
            yield

    def area(self, name: str) -> Path:
        folder = self.root / name
        folder.mkdir(parents=True, exist_ok=True)
        return folder

    def entries(self, area: str) -> list[Path]:
        """List only what kiln put in an area, since KILN_CACHE may name a folder with a `downloads` of its own."""
        return [path for path in (self.root / area).glob("*") if _OWN_ENTRY.fullmatch(path.name)]

    def lock(self, name: str, waiting: Callable[[], None] | None = None) -> contextlib.AbstractContextManager[None]:
        return exclusive(self.area("locks") / f"{name}.lock", waiting)

    @contextlib.contextmanager
    def scratch(self) -> Iterator[Path]:
        """Yield a folder for one step. If the process is killed, the next run removes it."""
        self.sweep_scratch()
        folder = self.area("scratch") / uuid.uuid4().hex[:16]
        guard = folder.with_suffix(".lock")
        # The lock is not thread-local, because the block may end in another thread than it began in.
        with FileLock(guard, thread_local=False):
            try:
                folder.mkdir()
                yield folder
            except BaseException:
                # A library's own threads may still be writing here. A failure to remove the folder must not replace
                # the error or the Ctrl-C that ended the step, and the next run removes what is left.
                with contextlib.suppress(OSError):
                    _remove_scratch(folder, guard)
                raise
            _remove_scratch(folder, guard)

    def sweep_scratch(self) -> None:
        for folder in self.entries("scratch"):
            if folder.is_dir():
                guard = folder.with_suffix(".lock")
                with contextlib.suppress(Timeout, OSError), FileLock(guard, timeout=0):
                    _remove_scratch(folder, guard)


def _remove_scratch(folder: Path, guard: Path) -> None:
    remove(folder)
    guard.unlink(missing_ok=True)


@contextlib.contextmanager
def exclusive(path: Path, waiting: Callable[[], None] | None = None) -> Iterator[None]:
    """Hold a file lock. `waiting` is called once if another run has it."""
    lock = FileLock(path)
    while True:
        try:
            lock.acquire(timeout=0.5)
            break
        except Timeout:
            interrupt.check()
            if waiting:
                waiting()
                waiting = None
    try:
        yield
    finally:
        lock.release()


def remove(path: Path) -> None:
    """Delete a file or a tree, read-only folders included."""
    if path.is_symlink() or not path.is_dir():
        path.unlink(missing_ok=True)
        return
    try:
        shutil.rmtree(path)
    except PermissionError:
        for parent, folders, _ in os.walk(path):
            for folder in (Path(parent, name) for name in folders):
                if not folder.is_symlink():
                    folder.chmod(stat.S_IRWXU)
        shutil.rmtree(path)


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a temporary path that becomes `path` only once it is complete."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.tmp")
    try:
        yield temporary
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def write_json(path: Path, value: object) -> None:
    with replacing(path) as temporary:
        temporary.write_text(json.dumps(value, indent=2) + "\n", encoding="utf-8")


def recall(path: Path) -> Any:
    """Return a JSON file's value, or None if the file is absent or damaged."""
    try:
        return json.loads(path.read_bytes())
    except (OSError, ValueError):
        return None


def remember(path: Path, value: object) -> None:
    """Store a result with a checksum, which also covers its file's name."""
    if path.is_dir():
        remove(path)
    plain = json.loads(json.dumps(value))
    write_json(path, {"value": plain, "sha256": digest.of_value([path.name, plain])})


def remembered(path: Path) -> Any:
    """Return what `remember` stored, or None if it is absent or was changed in any way."""
    match recall(path):
        case {"value": value, "sha256": sha256} if sha256 == digest.of_value([path.name, value]):
            return value
    return None


def remembered_as(model: type[T], path: Path) -> T | None:
    """Return the dataclass whose fields `remember` stored, or None if they are absent, changed or of another format."""
    from pydantic import TypeAdapter, ValidationError

    try:
        return TypeAdapter(model).validate_python(remembered(path))
    except ValidationError:
        return None


def size_text(size: float) -> str:
    return f"{size / 1e9:.1f} GB" if size >= 1e9 else f"{size / 1e6:.0f} MB" if size >= 1e6 else f"{size / 1e3:.0f} kB"


def require_room(needs: dict[Path, int], purpose: str) -> None:
    """Raise InfrastructureError if a file system has less free space than its folders in `needs` add up to."""
    by_device: dict[int, tuple[Path, int]] = {}
    for folder, size in needs.items():
        device = folder.stat().st_dev
        first, total = by_device.get(device, (folder, 0))
        by_device[device] = (first, total + size)
    for folder, size in by_device.values():
        if (free := shutil.disk_usage(folder).free) < size:
            raise InfrastructureError(
                f"too little disk: {purpose} needs about {size_text(size)} at {folder}, which has "
                f"{size_text(free)} free. Free some (see `kiln clean`) or point KILN_CACHE at a larger disk."
            )
