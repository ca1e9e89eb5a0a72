import zipfile

import pytest

from helpers.projects import write
from kernelkiln.build.patch import _copies
from kernelkiln.build.tree import Tree
from kernelkiln.project.files import FileSet


@pytest.mark.parametrize(("member", "can_patch"), [("ops/_C.so", True), ("ops/kernel.cubin", False)])
def test_a_wheel_with_gpu_code_of_its_own_is_not_patched(tmp_path, member, can_patch):
    with zipfile.ZipFile(tmp_path / "a.whl", "w") as wheel:
        wheel.writestr(member, b"\x7fELF")
        assert (_copies(wheel, FileSet(tmp_path, {})) is not None) == can_patch


def test_a_kernel_compiled_ahead_of_time_counts_as_generated(tmp_path):
    assert not Tree(write(tmp_path, {"build/ops.o": ""})).has_generated_sources()
    assert Tree(write(tmp_path, {"build/kernel.cubin": ""})).has_generated_sources()
