"""Combinations of keys that cannot work, found offline."""

import re
from collections.abc import Iterator, Mapping, Set

from packaging.requirements import Requirement

from kernelkiln.errors import suggest
from kernelkiln.matrix import toolkits
from kernelkiln.matrix.document import Location, Problem
from kernelkiln.matrix.model import Image, Matrix, Target
from kernelkiln.matrix.torch_stack import is_torch_stack
from kernelkiln.runner.arch import AmdArch, Arch, CudaArch


def check(matrix: Matrix, declared: Mapping[str, Set[str]]) -> Iterator[Problem]:
    """`declared` also names the entries that did not parse, so that one mistake gives one error."""
    for name, image in matrix.images.items():
        yield from _image(("images", name), image)
        yield from _torch(("images", name, "torch"), image)
    for name, target in matrix.targets.items():
        where = ("targets", name)
        yield from _references(where, name, target, matrix, declared)
        yield from _flags(where, target)
        if target.image in matrix.images:
            yield from _archs((*where, "arch"), target, matrix.images[target.image])
            yield from _gpu((*where, "gpu"), target, matrix)
    for key, names in (("release", matrix.ci.release), ("pypi", matrix.ci.pypi)):
        for index, name in enumerate(names or ()):
            if name not in declared["targets"]:
                yield Problem(("ci", key, index), f"there is no target '{name}'. {suggest(name, declared['targets'])}")


def _image(where: Location, image: Image) -> Iterator[Problem]:
    if toolkits.release(image.python) < (3, 9):
        yield Problem((*where, "python"), f"Python {image.python} is too old. Use 3.9 or newer.")
    if image.cuda and image.rocm:
        yield Problem((*where, "rocm"), "an image has `cuda` or `rocm`, not both. Make two images.")
    if image.dockerfile and not image.base:
        yield Problem((*where, "dockerfile"), "a Dockerfile builds on a base. Add `base: NAME@sha256:DIGEST`.")
    if image.install_torch and not (image.base and image.torch):
        yield Problem((*where, "install-torch"), "this needs `base` and `torch`. Add them or remove it.")
    if image.cuda and toolkits.release(image.cuda) not in toolkits.CUDA_ARCHS:
        if min(toolkits.CUDA_ARCHS) < toolkits.release(image.cuda) < max(toolkits.CUDA_ARCHS):
            known = ", ".join(map(toolkits.text, toolkits.CUDA_ARCHS))
            yield Problem((*where, "cuda"), f"there is no CUDA {image.cuda}. Use one of: {known}.")
        else:
            message = f"CUDA {image.cuda} is unknown to kiln. Its compiler will judge the architectures."
            yield Problem((*where, "cuda"), message, warning=True)
    if image.torch_cuda and toolkits.release(image.torch_cuda)[0] != toolkits.release(image.cuda or "0.0")[0]:
        yield Problem((*where, "torch-cuda"), "this needs a `cuda` of the same major version. Correct it or remove it.")
    for index, text in enumerate(image.pip):
        if image.torch_source == "base" and is_torch_stack(Requirement(text).name):
            message = f"'{text}' is not installed over a base: it must already hold it. Remove it here."
            yield Problem((*where, "pip", index), message, warning=True)


def _torch(where: Location, image: Image) -> Iterator[Problem]:
    if not image.torch:
        return
    flavour = image.torch.partition("+")[2]
    if flavour and not image.index and image.torch_source != "base":
        if not (flavour == "cpu" and image.torch_source == "conda"):
            yield Problem(where, f"PyPI has no '+{flavour}' build. Add the `index` that has it, or drop the suffix.")
        return
    if cuda := re.fullmatch(r"cu(\d\d)(\d)", flavour):
        built_for = (int(cuda[1]), int(cuda[2]))
    elif image.torch_source == "pypi":
        built_for = toolkits.PYPI_TORCH_CUDA.get(toolkits.release(image.torch), (0, 0))
    else:
        if flavour.startswith("rocm") and image.cuda:
            yield Problem(where, f"torch {image.torch} is a ROCm build in a CUDA image. Use a CUDA build.")
        return
    if image.rocm:
        yield Problem(
            where,
            f"torch {image.torch} is a CUDA build in a ROCm image. Use a '+rocm' build and its `index`.",
        )
    elif image.cuda and image.torch_cuda:
        if built_for not in ((0, 0), toolkits.release(image.torch_cuda)):
            fact = f"torch {image.torch} is built for CUDA {toolkits.text(built_for)}, not {image.torch_cuda}."
            yield Problem((*where[:-1], "torch-cuda"), f"{fact} Correct it or remove it.")
    elif image.cuda and built_for == (0, 0):
        yield Problem(
            where,
            f"torch {image.torch} is unknown to kiln. Its CUDA is checked after the build.",
            warning=True,
        )
    elif image.cuda and built_for != toolkits.release(image.cuda):
        fact = f"torch {image.torch} is built for CUDA {toolkits.text(built_for)}, and the image has {image.cuda}."
        cure = f'Set cuda: "{toolkits.text(built_for)}", or choose a torch built for {image.cuda}.'
        if can_work := built_for[0] == toolkits.release(image.cuda)[0]:
            cure += f' If you mean it, add torch-cuda: "{toolkits.text(built_for)}".'
        yield Problem(where, f"{fact} {cure}", warning=can_work)


def _references(
    where: Location, name: str, target: Target, matrix: Matrix, declared: Mapping[str, Set[str]]
) -> Iterator[Problem]:
    if target.image not in declared["images"]:
        cure = suggest(target.image, declared["images"])
        yield Problem((*where, "image"), f"there is no image '{target.image}'. {cure}")
    for index, suite in enumerate(target.suites):
        if suite not in declared["suites"]:
            cure = suggest(suite, declared["suites"])
            yield Problem((*where, "suites", index), f"there is no suite '{suite}'. {cure}")
        elif suite in target.suites[:index]:
            yield Problem((*where, "suites", index), f"suite '{suite}' is listed twice. Keep one.")
    for index, benchmark in enumerate(target.benchmarks):
        if benchmark not in declared["benchmarks"]:
            cure = suggest(benchmark, declared["benchmarks"])
            yield Problem((*where, "benchmarks", index), f"there is no benchmark '{benchmark}'. {cure}")
    if (stand_in := target.without_gpu) is None:
        return
    where = (*where, "without-gpu")
    if stand_in not in declared["targets"]:
        yield Problem(where, f"there is no target '{stand_in}'. {suggest(stand_in, declared['targets'])}")
    elif stand_in == name or (stand_in in matrix.targets and matrix.targets[stand_in].without_gpu):
        yield Problem(where, f"'{stand_in}' has a stand-in itself. Name a target that has none.")
    elif not _needs_gpu(target, matrix) and all(suite in matrix.suites for suite in target.suites):
        yield Problem(where, "this target needs no GPU, so it needs no stand-in. Add `gpu` or remove this.")


def _needs_gpu(target: Target, matrix: Matrix) -> bool:
    return bool(target.gpu) or any(matrix.suites[name].gpu for name in target.suites if name in matrix.suites)


def _flags(where: Location, target: Target) -> Iterator[Problem]:
    codes = {arch.code for arch in target.arch}
    if "9.0a" not in codes:
        cure = "Hopper-only code needs 9.0a in `arch`: plain 9.0 leaves it out. Add 9.0a."
        if target.force_sm90:
            yield Problem((*where, "force-sm90"), cure)
        elif target.env.get("FORCE_SM90") == "1":
            yield Problem((*where, "env", "FORCE_SM90"), cure)
    if target.force_sm90 and target.env.get("FORCE_SM90", "1") != "1":
        yield Problem((*where, "env", "FORCE_SM90"), "this contradicts `force-sm90: true`. Remove one.")
    for arch in target.instructions:
        if arch.code not in codes:
            yield Problem((*where, "instructions"), f"{arch} is not in `arch`. {suggest(arch.code, codes)}")


def _archs(where: Location, target: Target, image: Image) -> Iterator[Problem]:
    if image.vendor and not target.arch and not target.jit:
        example = '["9.0a"]' if image.cuda else "[gfx942]"
        yield Problem(where, f"a target on a GPU image says what to compile for. Add `arch: {example}`.")
    for index, arch in enumerate(target.arch):
        if arch.vendor != image.vendor:
            key = "cuda" if isinstance(arch, CudaArch) else "rocm"
            yield Problem(
                (*where, index),
                f"{arch} needs `{key}`, which image '{target.image}' lacks. Use another image.",
            )
        elif isinstance(arch, CudaArch) and image.cuda:
            yield from _cuda_arch((*where, index), arch, image.cuda)
        elif isinstance(arch, AmdArch) and image.rocm:
            yield from _amd_arch((*where, index), arch, image.rocm, target.arch, own_compiler=not image.base)


def _cuda_arch(where: Location, arch: CudaArch, cuda: str) -> Iterator[Problem]:
    offered = toolkits.CUDA_ARCHS.get(toolkits.release(cuda))
    if offered is None or arch.code in offered:
        return
    others = [toolkits.text(version) for version, codes in toolkits.CUDA_ARCHS.items() if arch.code in codes]
    cure = f"Remove it, or use CUDA {' or '.join(others[-3:])}." if others else suggest(arch.code, offered)
    yield Problem(where, f"CUDA {cuda} cannot compile for {arch.code}. {cure}")


def _amd_arch(
    where: Location, arch: AmdArch, rocm: str, listed: tuple[Arch, ...], *, own_compiler: bool
) -> Iterator[Problem]:
    if arch.features and AmdArch(arch.processor) in listed:
        yield Problem(where, f"{arch.processor} is listed both with and without features. Keep one form.")
    since = toolkits.ROCM_SINCE.get(arch.processor)
    if since is None:
        yield Problem(where, f"{arch.processor} is unknown to kiln. The compiler will judge it.", warning=True)
    elif since > (6, 0) and toolkits.release(rocm) < since:
        # An image with no base compiles with a newer clang than its ROCm's, which may know the processor.
        message = f"ROCm {rocm} does not support {arch.processor}. Remove it, or use {toolkits.text(since)} or newer."
        yield Problem(where, message, warning=own_compiler and toolkits.release(rocm) >= (6, 3))


def _gpu(where: Location, target: Target, matrix: Matrix) -> Iterator[Problem]:
    if _needs_gpu(target, matrix) and not matrix.images[target.image].vendor:
        yield Problem(
            where,
            f"this target needs a GPU, and image '{target.image}' has no `cuda` or `rocm`. Use another.",
        )
    if (target.tiers or target.runner) and not _needs_gpu(target, matrix):
        key = (*where[:-1], "tiers" if target.tiers else "runner")
        yield Problem(key, "this is for GPU jobs, and the target needs no GPU. Remove it.", warning=True)
    gpu = target.gpu.arch if target.gpu else None
    if gpu and target.arch and not any(arch.runs_on(gpu) for arch in target.arch):
        listed = ", ".join(map(str, target.arch))
        yield Problem((*where, "arch"), f"a {gpu} GPU cannot run code built for {listed}. Add {gpu.code} to `arch`.")
