"""Runs several targets: all input is checked first, and a stand-in takes the place of a target whose GPU is absent."""

import dataclasses
import fnmatch
from collections.abc import Callable, Collection, Iterable, Sequence
from pathlib import Path

from kernelkiln.bundle import file as bundles
from kernelkiln.bundle.plan import gpu_need
from kernelkiln.cache import Cache
from kernelkiln.engine.gpus import has_driver
from kernelkiln.errors import BadInput
from kernelkiln.lock.model import LockedImage, fresh
from kernelkiln.matrix import Matrix, require_files
from kernelkiln.matrix import load as load_matrix
from kernelkiln.pipeline import Request, TargetRun
from kernelkiln.receipt import Receipt
from kernelkiln.runner.gpus import describe
from kernelkiln.runner.verdict import EXIT_CODES, combined_exit_code
from kernelkiln.threads import each_in_parallel


def load(file: Path, patterns: Sequence[str]) -> Matrix:
    try:
        return load_matrix(file)
    except BadInput:
        if file.is_file():
            forget(file, patterns)
        raise


def forget(matrix_file: Path, patterns: Sequence[str]) -> None:
    """An earlier run's green must not be taken for that of a run which could not start."""
    for receipt in matrix_file.parent.glob("out/*/receipt.json"):
        if any(fnmatch.fnmatchcase(receipt.parent.name, pattern) for pattern in patterns):
            receipt.unlink()


def locked_images(matrix: Matrix, names: Iterable[str]) -> dict[str, LockedImage]:
    """Every missing or stale lock is reported at once."""
    images, errors = {}, []
    for name in dict.fromkeys(names):
        try:
            images[name] = fresh(matrix, name)
        except BadInput as error:
            errors.append(str(error))
    if errors:
        raise BadInput("\n".join(dict.fromkeys(errors)))
    return images


def run(
    matrix: Matrix,
    names: Sequence[str],
    request: Request,
    cache: Cache,
    jobs: int,
    report: Callable[[Receipt | BadInput], None],
    *,
    make: Callable[[str, LockedImage, Request], TargetRun] | None = None,
    sent: bool = False,
    reusable: Collection[str] = (),
) -> int:
    """Returns the exit code. Targets that are `sent` to a remote all start at once, and `make` limits their builds."""
    need_a_gpu_here = [name for name in names if not sent and name not in reusable]
    stand_ins = {name: stand_in for name in need_a_gpu_here if (stand_in := _stand_in(matrix, name, request))}
    requests = {name: request for name in names if name not in stand_ins}
    for stand_in in stand_ins.values():
        requests.setdefault(stand_in, dataclasses.replace(request, command="check"))
    images = _check_input(matrix, [*requests, *stand_ins], request)
    at_once = min(jobs, len(requests))

    def target_run(name: str, own: Request) -> TargetRun:
        own = dataclasses.replace(own, builds_at_once=at_once)
        image = images[matrix.targets[name].image]
        return make(name, image, own) if make else TargetRun(matrix, name, image, own, cache)

    def one(name: str) -> int:
        try:
            receipt = target_run(name, requests[name]).run()
        except BadInput as error:
            report(error)
            return error.exit_code
        report(receipt)
        return EXIT_CODES[receipt.verdict]

    set_aside = []
    for name, stand_in in stand_ins.items():
        need = gpu_need(matrix, name)
        assert need
        reason = f"{describe(need)}, and this machine has none. Its stand-in {stand_in} proves nothing for this image."
        set_aside.append(target_run(name, request).stand_aside(stand_in, reason))
    codes = each_in_parallel(one, requests, len(requests) if sent else at_once)
    for receipt in set_aside:
        report(receipt)
    return combined_exit_code([*codes, *(EXIT_CODES[receipt.verdict] for receipt in set_aside)])


def _stand_in(matrix: Matrix, name: str, request: Request) -> str | None:
    vendor = matrix.image_of(name).vendor
    if request.command != "test" or request.bundle or not vendor or has_driver(vendor):
        return None
    return matrix.targets[name].without_gpu


def _check_input(matrix: Matrix, names: Sequence[str], request: Request) -> dict[str, LockedImage]:
    if request.bundle and len(names) > 1:
        raise BadInput(f"a bundle holds one target, and {len(names)} were named. Name one.")
    for name in names if request.command == "bench" and not request.bundle else ():
        if not matrix.targets[name].benchmarks:
            raise BadInput(f"target '{name}' has no benchmarks. List some under its `benchmarks` key.")
    output = request.bundle if request.command == "bundle" else None
    if output and output.suffix != ".pyz" and output.exists() and output.stat().st_size:
        raise BadInput(f"{output} exists and is not a .pyz file. Name another.")
    image_names = [matrix.targets[name].image for name in names]
    try:
        if request.given_bundle:
            if (held := bundles.read_plan(request.given_bundle).receipt["target"]) != names[0]:
                raise BadInput(f"{request.bundle} holds target '{held}', not '{names[0]}'. Name that one.")
        else:
            suites = (suite for name in names for suite in matrix.targets[name].suites)
            timed = names if request.command in ("bundle", "bench") else ()
            benchmarks = (benchmark for name in timed for benchmark in matrix.targets[name].benchmarks)
            require_files(matrix, set(image_names), set(suites), set(benchmarks))
        return locked_images(matrix, image_names)
    except BadInput:
        forget(matrix.file, names)
        raise
