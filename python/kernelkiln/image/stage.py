"""Stages an image's layers on disk, a few at a time."""

import contextlib
from collections.abc import Collection, Iterator, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from pathlib import Path

from kernelkiln.core import digest
from kernelkiln.core.cache import Cache, remove
from kernelkiln.core.threads import Workers
from kernelkiln.image import install, rootfs
from kernelkiln.image.base import Base
from kernelkiln.image.layers import Layer, Staged
from kernelkiln.image.layout import Layout
from kernelkiln.lock.model import Package

_WORKERS = 2


def room_for(layers: Sequence[Layer]) -> int:
    """Return the disk space that staging may take: that of the layer being sent, and of one for each worker."""
    return sum(sorted((layer.estimated_size for layer in layers), reverse=True)[: _WORKERS + 1])


def to_start(layers: Sequence[Layer], wanted: int, started: Collection[int]) -> list[int]:
    """Return the layers to begin staging when number `wanted` is asked for and those before it are deleted.

    The largest comes early, or the engine would stand idle until it is ready.
    """
    sizes = {index: layers[index].estimated_size for index in range(wanted, len(layers))}
    room = room_for(layers) - sum(sizes.get(index, 0) for index in started)
    chosen = []
    for index in dict.fromkeys([wanted, max(sizes, key=sizes.__getitem__), *sizes]):
        if index not in started:
            if sizes[index] > room and index != wanted:
                break
            room -= sizes[index]
            chosen.append(index)
    return chosen


@dataclass(frozen=True)
class Stager:
    layout: Layout
    base: Base | None
    cache: Cache

    def key(self, layer: Layer) -> str:
        """Return a hash of all that the layer's bytes depend on."""
        lock = self.layout.image.lock
        python = self.base.diff_ids if self.base else [each.sha256 for each in install.python_packages(lock.conda)]
        files = [each.sha256 for each in self._files(layer)]
        inputs: list[object] = [lock.recipe, layer.kind, files, [] if layer.any_python else python]
        if self.layout.is_adapted:
            inputs += [self.layout.wheel_folder, layer.without_data]
        if self.layout.is_adapted and layer.kind in ("conda", "python", "system"):
            inputs += [lock.recipe_key, self.layout.toolchain_links, self.layout.system_links]
        if self.layout.cross:
            inputs += [lock.recipe_key, self.layout.cross]
        return digest.of_value(inputs)[:16]

    def downloads(self, layers: Sequence[Layer]) -> list[Package]:
        python = [] if self.base or not layers else install.python_packages(self.layout.image.lock.conda)
        return list(dict.fromkeys([*python, *(package for layer in layers for package in self._files(layer))]))

    @contextlib.contextmanager
    def staging(self, layers: Sequence[Layer]) -> Iterator[Iterator[tuple[Layer, Staged]]]:
        """Stage the layers and yield them in order. Each is deleted when the next is asked for."""

        def staged() -> Iterator[tuple[Layer, Staged]]:
            started: dict[int, Future[Staged]] = {}
            for index, layer in enumerate(layers):
                for other in to_start(layers, index, started):
                    started[other] = pool.submit(self._stage, layers[other], folder / str(other))
                yield layer, started[index].result()
                # Deleting a toolchain takes seconds, in which the engine can load the next layer.
                deleter.submit(remove, folder / str(index))

        with self.cache.scratch() as folder, Workers(1) as deleter, Workers(_WORKERS) as pool:
            yield staged()

    def _files(self, layer: Layer) -> Sequence[Package]:
        return layer.files(self.layout.image)

    def _stage(self, layer: Layer, work: Path) -> Staged:
        root = work / "root"
        folder = root / self.layout.prefix.lstrip("/")
        folder.mkdir(parents=True)
        if layer.kind == "system":
            self._system_files(root, folder)
        else:
            install.packages_of(layer, folder, self.layout, self.cache)
        if self.base and layer.kind in ("wheels", "sources"):
            self.base.bytecode(work, folder, self.layout)
        elif not self.base and layer.packages and not layer.any_python:
            install.bytecode(folder, self.layout, self.cache)
        return Staged.of(root)

    def _system_files(self, root: Path, folder: Path) -> None:
        if self.base:
            found = self.base.description
            install.virtual_environment(folder, self.layout, found["executable"], found["site"])
        else:
            install.virtual_environment(folder, self.layout, self.layout.interpreter)
            rootfs.write_for_image(root, self.layout.image.lock.recipe, self.layout.image.spec.build_platform)
            rootfs.link(root, self.layout.system_links)
