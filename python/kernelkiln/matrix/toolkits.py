"""What each CUDA, ROCm and torch release offers. A release that is not listed earns a warning, not an error."""

import re

Release = tuple[int, int]


def release(version: str) -> Release:
    major, minor = re.findall(r"\d+", version)[:2]
    return int(major), int(minor)


def text(version: Release) -> str:
    return f"{version[0]}.{version[1]}"


_CUDA_12 = frozenset("5.0 5.2 5.3 6.0 6.1 6.2 7.0 7.2 7.5 8.0 8.6 8.7 8.9 9.0 9.0a".split())  # noqa: SIM905


def _with(suffixes: str, *codes: str) -> frozenset[str]:
    return frozenset(code + suffix for code in codes for suffix in ("", *suffixes))


CUDA_ARCHS: dict[Release, frozenset[str]] = {
    **{(12, minor): _CUDA_12 for minor in range(7)},
    (12, 8): _CUDA_12 | _with("a", "10.0", "10.1", "12.0"),
    (12, 9): _CUDA_12 | _with("af", "10.0", "10.1", "10.3", "12.0", "12.1"),
    (13, 0): _with("", "7.5", "8.0", "8.6", "8.7", "8.8", "8.9", "9.0", "9.0a")
    | _with("af", "10.0", "10.3", "11.0", "12.0", "12.1"),
}

# The first ROCm release that supports each processor.
ROCM_SINCE: dict[str, Release] = {
    **dict.fromkeys(("gfx908", "gfx90a", "gfx942", "gfx1030", "gfx1100"), (6, 0)),
    **dict.fromkeys(("gfx1200", "gfx1201"), (6, 4)),
    "gfx950": (7, 0),
}

PYPI_TORCH_CUDA: dict[Release, Release] = {
    (2, 4): (12, 1),
    (2, 5): (12, 4),
    (2, 6): (12, 4),
    (2, 7): (12, 6),
    **{(2, minor): (12, 8) for minor in (8, 9, 10)},
    **{(2, minor): (13, 0) for minor in (11, 12, 13, 14)},
}

TRITON_OF_TORCH: dict[Release, str] = {
    (2, 6): "3.2",
    (2, 7): "3.3",
    (2, 8): "3.4",
    (2, 9): "3.5",
    (2, 10): "3.6",
    (2, 11): "3.6",
}


def gcc_for(cuda: str | None) -> int:
    """A GCC that this toolkit's nvcc accepts."""
    if cuda is None:
        return 13
    version = release(cuda)
    return 11 if version < (12, 0) else 12 if version <= (12, 4) else 13 if version < (13, 0) else 14
