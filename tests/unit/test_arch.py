import pytest

from kernelkiln.runner import arch


def canonical(text):
    return [str(each) for each in arch.merge(map(arch.parse, arch.split(text)))]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("sm_90a", ["9.0a"]),
        ("90A-real", ["9.0a"]),
        ("8.6+ptx", ["8.6+PTX"]),
        ("8.0; 8.6 +PTX,100f ", ["8.0", "8.6+PTX", "10.0f"]),
        ("Ampere", ["8.0", "8.6+PTX"]),
        ("9.0+PTX 9.0 8.0 8.0", ["9.0+PTX", "8.0"]),
        ("GFX90A:xnack-:sramecc+", ["gfx90a:sramecc+:xnack-"]),
    ],
)
def test_spellings_have_one_form(text, expected):
    assert canonical(text) == expected


@pytest.mark.parametrize("text", ["9", "12", "native", "Blackwell", "compute_90", "9.0b", "gfx90a:xnack+:xnack-", ""])
def test_unclear_spellings_are_refused(text):
    with pytest.raises(ValueError, match=r"\. [A-Z]"):
        arch.parse(text)


@pytest.mark.parametrize(
    ("code", "gpu", "runs"),
    [
        ("8.0", "8.6", True),
        ("8.6", "8.0", False),
        ("8.6", "9.0", False),
        ("8.6+PTX", "12.0", True),
        ("9.0+PTX", "8.9", False),
        ("9.0a", "9.0", True),
        ("9.0a+PTX", "10.0", False),
        ("10.0a", "10.3", False),
        ("10.0f", "10.3", True),
        ("10.0f", "12.0", False),
        ("gfx90a", "gfx90a:sramecc+:xnack-", True),
        ("gfx90a:xnack+", "gfx90a:sramecc+:xnack-", False),
        ("gfx942", "gfx950", False),
        ("gfx942", "9.0", False),
    ],
)
def test_which_gpu_runs_which_code(code, gpu, runs):
    assert arch.parse(code).runs_on(arch.parse(gpu)) is runs
