"""Where a wheel falls short of its target."""

from collections.abc import Collection, Iterator, Sequence

from kernelkiln.audit.contents import Contents
from kernelkiln.errors import suggest
from kernelkiln.runner.arch import Arch, CudaArch


def problems(contents: Contents, archs: Sequence[Arch], modules: Sequence[str]) -> Iterator[str]:
    if not contents.modules and not modules:
        yield "the wheel holds no module, so no test could be of it. Check which packages the build includes."
    for module in modules:
        if module not in contents.modules:
            near = suggest(module, contents.modules) if contents.modules else "The wheel holds no module at all."
            yield f"module {module} is not in the wheel: the build left it out, or `modules` is wrong. {near}"
    if absent := [code for arch in archs for code in _codes(arch) if code not in contents.kernels]:
        yield f"the wheel has no kernel for {', '.join(absent)}. {_likely_cause(archs, contents.kernels)}"


def _codes(arch: Arch) -> list[str]:
    return [arch.code, str(arch)] if isinstance(arch, CudaArch) and arch.ptx else [arch.code]


def _likely_cause(archs: Sequence[Arch], found: Collection[str]) -> str:
    if not found:
        return "It has no GPU code at all: the build may skip it when it sees no GPU. Make it honour FORCE_CUDA=1."
    variables = "TORCH_CUDA_ARCH_LIST or CUDAARCHS" if isinstance(archs[0], CudaArch) else "PYTORCH_ROCM_ARCH"
    return f"It has kernels for {', '.join(sorted(found))}. Make the build take its list from {variables}."
