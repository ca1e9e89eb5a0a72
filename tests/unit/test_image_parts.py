import io
import os
import tarfile
from pathlib import Path

import pytest

from helpers.projects import write
from kernelkiln import matrix
from kernelkiln.image import base, dockerfile, layers
from kernelkiln.lock.model import LockedImage, fresh

ROCM = matrix.Image(python="3.12", torch="2.10.0", rocm="7.2", base="r@sha256:" + "a" * 64)
TORCH = {"version": "2.10.0a0+rocm7.2.git1", "cuda": None, "hip": "7.2.1"}
FOUND = {"python": "3.12.3", "has": ["torch", "triton"], "torch": TORCH, "nvcc": None, "hipcc": "7.2.1"}


def test_a_layer_ignores_times_modes_and_order_of_creation(tmp_path):
    one = write(tmp_path / "one", {"a/x": "1", "b" * 150: "2"})
    other = write(tmp_path / "other", {"b" * 150: "2", "a/x": "1"})
    os.utime(other / "a/x", (9, 9))
    (other / "a").chmod(0o700)
    assert layers.Staged.of(one).diff_id == layers.Staged.of(other).diff_id
    with tarfile.open(fileobj=io.BytesIO(b"".join(layers.tar(other)))) as archive:
        assert [(member.name, member.mode) for member in archive] == [("a", 0o755), ("a/x", 0o644), ("b" * 150, 0o644)]
    (other / "a/x").chmod(0o700)
    assert layers.Staged.of(one).diff_id != layers.Staged.of(other).diff_id


def test_images_with_the_same_heavy_wheels_begin_with_the_same_layers():
    own = matrix.load(Path(__file__).parents[2] / "matrix.yaml")
    lock = fresh(own, "cuda12.8").lock
    planned = layers.plan(lock)
    assert sorted(each.file for layer in planned for each in layer.packages) == sorted(p.file for p in lock.packages)
    without_pytest = lock.model_copy(update={"packages": [each for each in lock.packages if each.name != "pytest"]})
    assert layers.plan(without_pytest)[:-1] == planned[:-1]
    assert "torch" in [layer.title for layer in planned]


@pytest.mark.parametrize(
    ("change", "locked", "problem"),
    [
        ({}, set(), None),
        ({"python": "3.1.2"}, set(), "has Python 3.1.2"),
        ({"torch": None}, set(), "has no torch"),
        ({"torch": TORCH | {"version": "2.9.1"}}, set(), "has torch 2.9.1, not 2.10.0"),
        ({"torch": {"version": "2.10.0", "cuda": "12.8", "hip": None}}, set(), "has a CUDA build of torch"),
        ({}, {"triton"}, "already has triton"),
    ],
)
def test_a_base_must_hold_what_the_matrix_says(change, locked, problem):
    problems = list(base.mismatches(ROCM, FOUND | change, locked))
    assert [problem in text for text in problems] == ([True] if problem else [])


def test_a_dockerfile_is_sent_only_what_it_copies(tmp_path):
    text = 'COPY --chown=1 etc/*.conf \\\n /etc/\nadd ["a b", "/x"]\nCOPY --from=other c /c\n'
    write(tmp_path, {"d/Dockerfile": text, "etc/x.conf": "", "etc/y": "", "a b": "", "c": ""})
    image = LockedImage("i", ROCM.model_copy(update={"dockerfile": "d/Dockerfile"}), None, tmp_path)
    assert list(dockerfile.context(image).entries) == ["a b", "d/Dockerfile", "etc/x.conf"]
