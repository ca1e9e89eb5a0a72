"""Writes an image's lock."""

import dataclasses
from collections.abc import Sequence

from kernelkiln.core.cache import Cache, replacing
from kernelkiln.core.errors import BadInput, InfrastructureError
from kernelkiln.core.progress import Progress
from kernelkiln.lock import model
from kernelkiln.lock.model import Computed, Lock, LockedImage, Package
from kernelkiln.matrix import Matrix
from kernelkiln.project import needs
from kernelkiln.project.needs import Needs
from kernelkiln.project.spelling import applying
from kernelkiln.provision.locking import computed, siblings, torch_build
from kernelkiln.provision.locking.solver import Solver
from kernelkiln.provision.sources import variables, wheels
from kernelkiln.provision.sources.sdist_builder import SdistBuilder
from kernelkiln.runtime import RuntimeName
from kernelkiln.vendors import platforms

# A target's `repair` runs these in its image. Their versions decide the wheel's bytes, so the lock holds them.
_REPAIR_TOOLS = ("auditwheel>=6.8", "patchelf")


def update(
    matrix: Matrix, name: str, cache: Cache, progress: Progress, *, upgrade: bool, runtime: RuntimeName | None = None
) -> list[str]:
    """Bring the lock up to date, and describe what changed. `runtime` is where a setup.py runs, if one must."""
    path, spec, asked = model.path_of(matrix, name), matrix.images[name], needs.of(matrix, name)
    platform, build_platform = model.platforms_of(spec)
    empty = Lock(
        version=model.FORMAT_VERSION,
        platform=platform,
        build_platform=build_platform,
        recipe=model.RECIPE,
        inputs=model.inputs_of(matrix, name, asked),
        variables=variables.of_image(matrix, name),
        packages=(),
    )
    old = model.read(path) if path.exists() else None
    fresh = old is not None and not upgrade and not model.changed_inputs(old, empty.inputs, spec)
    if old and fresh and _is_complete(old, empty, asked, computed.without_running(matrix, name, asked)):
        return []
    image = LockedImage(name, spec, empty, matrix.root, matrix.registry, asked.origins(spec))
    for index in asked.passed_over:
        progress.note(f"not using {index}: the image's `torch` and `index` decide which build of torch it has")
    # A file that was locked for another platform must not be kept.
    keep = old if old and not upgrade and (old.platform, old.build_platform) == (platform, build_platform) else None
    preferred = () if upgrade else keep.packages if keep else siblings.shared_pins(matrix, name)
    with SdistBuilder(image, runtime, cache, progress) as sdist_builder:
        try:
            new = _solve(matrix, asked, keep, preferred, sdist_builder)
        except BadInput as error:
            raise BadInput(f"image '{name}': {error}") from error
        except InfrastructureError as error:
            if not fresh:
                raise
            progress.note(f"warning: the lock is fresh, but kiln could not look for what else it may need: {error}")
            return []
        # An image's ID depends on every byte of its lock, so the old lock stays if it gives the same content.
        if old and fresh and _gives_the_same(old, new):
            new = old
        else:
            with replacing(path) as temporary:
                temporary.write_text(new.text(), encoding="utf-8")
        sdist_builder.keep_for(dataclasses.replace(image, lock=new))
    return _changes(old, new)


def _gives_the_same(old: Lock, new: Lock) -> bool:
    """Return whether a new solve found nothing to change. An older recipe's toolchain may have more packages."""
    unneeded = [each for each in old.conda if each not in new.packages] if old.recipe < new.recipe else []
    kept = tuple(each for each in old.packages if each not in unneeded)
    return (kept, old.variables) == (new.packages, new.variables)


def _is_complete(lock: Lock, now: Lock, asked: Needs, known: Computed | None) -> bool:
    """Return whether a lock that is not stale can stay as it is, in which case no network is needed."""
    compiled = any(not each.wheel or not each.wheel.file.endswith("-any.whl") for each in lock.sources)
    may_differ = not asked.declared.is_literal and (not known or known != lock.computed)
    if may_differ or (compiled and lock.variables != now.variables):
        return False
    # A lock from an early release lacks the packages that setup.py itself needs.
    needed = {
        each.name
        for each in applying(asked.declared.setup or (), lock.inputs["python"], platforms.parse(lock.platform))
    }
    return needed <= {"torch", *(package.name for package in lock.packages)}


def _solve(
    matrix: Matrix, asked: Needs, keep: Lock | None, preferred: Sequence[Package], sdist_builder: SdistBuilder
) -> Lock:
    image = sdist_builder.image
    solver = Solver(sdist_builder, asked.listed, preferred)
    found = None
    if not asked.declared.is_literal:
        unchanged = keep and not model.changed_inputs(keep, image.lock.inputs, image.spec)
        found = computed.of_project(matrix, image.name, asked, solver, keep.computed if keep and unchanged else None)
    declared = computed.declaring(asked, found)
    if image.lock.inputs.get("repair"):
        declared = dataclasses.replace(declared, build=(*declared.build, *_REPAIR_TOOLS))
    packages = wheels.pinned(solver.packages(declared), keep, sdist_builder)
    for warning in torch_build.warnings(image.spec, packages):
        sdist_builder.progress.note(f"warning: {warning}")
    used = image.lock.variables if any(package.is_source for package in packages) else {}
    return image.lock.model_copy(update={"computed": found, "variables": used, "packages": tuple(packages)})


def _changes(old: Lock | None, new: Lock) -> list[str]:
    if old is None:
        return [f"locked {len(new.packages)} packages"]
    before, after = (
        {(each.name, each.in_toolchain, each.emulated): each for each in lock.packages} for lock in (old, new)
    )
    lines = [] if old.recipe == new.recipe else [f"recipe {old.recipe} -> {new.recipe}"]
    for key in sorted(before | after):
        was, now = before.get(key), after.get(key)
        if was and now and was.file != now.file:
            same = was.version == now.version
            lines.append(f"{was.file} -> {now.file}" if same else f"{now.name} {was.version} -> {now.version}")
        elif was and now and was.sha256 != now.sha256:
            lines.append(f"{now.file} has other content")
        elif was and now and was.wheel != now.wheel:
            lines.append(f"rebuilt {now.name} {now.version}")
        elif now and not was:
            lines.append(f"added {now.name} {now.version}")
        elif was and not now:
            lines.append(f"removed {was.name} {was.version}")
    return lines or ([] if old == new else ["same packages, new inputs"])
