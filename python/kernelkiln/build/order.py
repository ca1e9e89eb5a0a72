"""What the matrix asks of one target's build."""

from kernelkiln.build.wheel import Order
from kernelkiln.cache import Cache
from kernelkiln.inside import build_gpu
from kernelkiln.inside.repository import HISTORY_FILE
from kernelkiln.matrix import Matrix
from kernelkiln.matrix.variables import target_variables
from kernelkiln.project import history, submodules
from kernelkiln.project.files import FileSet, source_files
from kernelkiln.runner.arch import CudaArch

_NETWORK = "build-network is on, and what the build downloads is not locked"
_REAL_GPU = "build-gpu is `required`, and the build may depend on the GPU and its driver"
_SHALLOW = "the version comes from git, and this clone is shallow: run `git fetch --unshallow --tags`"


def order_for(matrix: Matrix, name: str, tests: FileSet) -> Order:
    project, target = matrix.project_dir, matrix.targets[name]
    own = [
        matrix.out_dir,
        Cache.located().root,
        matrix.root / matrix.file.name,
        matrix.root / "nix" / f"{matrix.file.stem}.json",
        *(matrix.root / "images").glob("*.lock.json"),
    ]
    inside = (path.relative_to(project) for path in map(tests.root.joinpath, tests.entries) if project in path.parents)
    source, known = source_files(project, own), _history(matrix, name)
    real_gpu = target.build_gpu == "required"
    caveats = {_NETWORK: target.build_network, _REAL_GPU: real_gpu, _SHALLOW: known and known.cut_short}
    return Order(
        name,
        # As a part of the source, the version reaches every key and every receipt.
        source.with_file(HISTORY_FILE, known.text) if known else source,
        build_variables(matrix, name),
        len(target.arch),
        {str(path) for path in inside},
        network=target.build_network,
        gpu_vendor=matrix.image_of(name).vendor if real_gpu else None,
        caveats=tuple(caveat for caveat, holds in caveats.items() if holds),
        missing_submodules=tuple(submodules.missing(project)),
    )


def build_variables(matrix: Matrix, name: str) -> dict[str, str]:
    target, gpu = matrix.targets[name], matrix.targets[name].gpu
    variables = target_variables(target)
    if target.build_gpu == "none":
        return variables
    pretend = target.build_gpu == "pretend"
    arch = (gpu and gpu.arch) or (target.arch[0] if pretend and target.arch else "")
    reported = f"{arch.major}.{arch.minor}" if isinstance(arch, CudaArch) else str(arch)
    count = str(gpu.count if gpu else 1) if pretend else ""
    return variables | {build_gpu.VARIABLE: f"{target.build_gpu} {reported} {count}".strip()}


def history_for(matrix: Matrix, name: str) -> str | None:
    """What the build is told of the repository, as inside/repository.py reads it."""
    known = _history(matrix, name)
    return known.text if known else None


def _history(matrix: Matrix, name: str) -> history.History | None:
    env = target_variables(matrix.targets[name])
    need = history.asks(matrix.project_dir)
    pinned = any(variable.startswith("SETUPTOOLS_SCM_PRETEND_VERSION") for variable in env)
    if env.get("KILN_GIT") == "1":
        need = "tags"
    elif need and (pinned or env.get("KILN_GIT") == "0"):
        need = "repository"
    return history.read(matrix.project_dir, need) if need else None
