"""What kiln has stored, and removing it."""

import contextlib
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from kernelkiln.cache import Cache
from kernelkiln.errors import InfrastructureError

# The cache folder may hold other things, so only these are ever touched.
_AREAS = {
    "builds": ("wheels", "trees", "audits", "ccache"),
    "images": ("envs", "pythons"),
    "downloads": ("downloads", "indexes"),
}


@dataclass(frozen=True)
class Stored:
    kind: str
    name: str
    size: int
    # Returns False if it is in use.
    remove: Callable[[], bool]


def survey(cache: Cache) -> list[Stored]:
    cache.sweep_scratch()
    folders = [(kind, cache.root / area) for kind, areas in _AREAS.items() for area in areas]
    found = [
        Stored(kind, str(path), _size(path), partial(_remove_area, cache, path))
        for kind, path in folders
        if path.exists()
    ]
    with contextlib.suppress(InfrastructureError, ImportError):
        found += _in_engine()
    return found


def _in_engine() -> Iterator[Stored]:
    from kernelkiln.engine import containers
    from kernelkiln.engine.client import OWN_NAMES, Engine

    engine = Engine.connect()
    containers.remove_abandoned(engine)
    # An image built on one of ours inherits its label, so the name decides. The largest hold the smaller.
    for image in sorted(engine.own_images(), key=lambda image: -len(image["RootFS"].get("Layers", ()))):
        for ref in image.get("RepoTags") or ():
            if ref.startswith(OWN_NAMES):
                yield Stored("images", ref, image["Size"], partial(engine.remove, ref))


def _remove_area(cache: Cache, folder: Path) -> bool:
    try:
        with cache.alone(), cache.scratch() as scratch:
            # Moved first, so that a kill leaves no half of anything that a later run would trust.
            folder.rename(scratch / folder.name)
    except BlockingIOError:
        return False
    return True


def _size(folder: Path) -> int:
    total = 0
    for parent, _, names in os.walk(folder):
        for name in names:
            with contextlib.suppress(OSError):
                total += os.lstat(os.path.join(parent, name)).st_size
    return total
