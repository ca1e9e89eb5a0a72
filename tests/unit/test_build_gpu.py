import pytest

from kernelkiln.inside.build_gpu import Device, answer
from kernelkiln.inside.compiler import without_native


@pytest.mark.parametrize(
    ("command", "arch", "lines"),
    [
        ("nvidia-smi --query-gpu=compute_cap --format=csv", "9.0", ["compute_cap", "9.0", "9.0"]),
        ("nvidia-smi -i 1 --query-gpu=index,compute_cap --format=csv,noheader", "12.0", ["1, 12.0"]),
        ("__nvcc_device_query", "8.6", ["86"]),
        ("amdgpu-arch", "gfx90a:xnack-", ["gfx90a", "gfx90a"]),
    ],
)
def test_programs_answer_for_the_pretended_gpu(command, arch, lines):
    program, *arguments = command.split()
    assert answer(program, arguments, Device(arch), 2) == lines


@pytest.mark.parametrize(("arch", "facts"), [("gfx90a", (9, 0, 64)), ("gfx942", (9, 4, 64)), ("gfx1100", (11, 0, 32))])
def test_amd_devices(arch, facts):
    device = Device(arch)
    assert (device.major, device.minor, device.warp_size) == facts


def test_what_the_architecture_does_not_tell_is_not_made_up():
    with pytest.raises(AttributeError, match="build-gpu: required"):
        _ = Device("9.0").multi_processor_count
    with pytest.raises(SystemExit, match=r"memory\.total"):
        answer("nvidia-smi", ["--query-gpu=name,memory.total"], Device("9.0"), 1)


def test_native_is_spelled_out_only_when_pretending():
    flags = ["-arch=native", "-arch", "native", "-march=native", "-o", "native"]
    assert without_native(flags, "pretend 9.0 1") == ["-arch=sm_90", "-arch", "sm_90", *flags[3:]]
    assert without_native(flags, "required 9.0") == flags
    assert without_native(["--offload-arch=native"], "pretend gfx942 1") == ["--offload-arch=gfx942"]
