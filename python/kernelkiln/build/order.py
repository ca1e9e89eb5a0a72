"""What the matrix asks of one target's build."""

from kernelkiln.build.wheel import Order
from kernelkiln.cache import Cache
from kernelkiln.matrix import Matrix
from kernelkiln.matrix.variables import target_variables
from kernelkiln.project.files import FileSet, source_files


def order_for(matrix: Matrix, name: str, tests: FileSet) -> Order:
    project, target = matrix.project_dir, matrix.targets[name]
    own = [
        matrix.out_dir,
        Cache.located().root,
        matrix.root / matrix.file.name,
        *(matrix.root / "images").glob("*.lock.json"),
    ]
    inside = (path.relative_to(project) for path in map(tests.root.joinpath, tests.entries) if project in path.parents)
    source = source_files(project, own)
    return Order(
        name,
        source,
        build_variables(matrix, name),
        len(target.arch),
        {str(path) for path in inside},
        network=target.build_network,
    )


def build_variables(matrix: Matrix, name: str) -> dict[str, str]:
    return target_variables(matrix.targets[name])
