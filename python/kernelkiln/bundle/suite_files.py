"""The files that a target's suites and benchmarks need."""

import zipfile
from collections.abc import Iterable
from pathlib import Path, PurePosixPath

from kernelkiln import digest
from kernelkiln.matrix import Benchmark, Matrix, Suite, paths
from kernelkiln.project.files import FileSet, walk
from kernelkiln.runner import wheel as wheels
from kernelkiln.runner.origins import TEST_PACKAGES, is_test_code

# What pytest reads in each folder above a test.
_FOUND_ABOVE = (
    *("conftest.py", "__init__.py"),
    *("pytest.toml", ".pytest.toml", "pytest.ini", ".pytest.ini", "pyproject.toml", "tox.ini", "setup.cfg"),
)
_TEST_MODULES = ("test_*.py", "*_test.py")


def pytest_paths(root: Path, suite: Suite) -> list[str]:
    """Globs spelled out, and any `::test` kept."""
    found = []
    for entry in suite.paths:
        path, colons, test = entry.partition("::")
        matches = paths.expand(root, entry)
        if not (root / path).exists():
            # A glob also catches helpers, and folders beside or above the tests that it catches.
            files = (name for match in matches for name in walk(root, match, follow_all=True))
            matches = [name for name in files if any(Path(name).match(each) for each in _TEST_MODULES)] or matches
        found += [match + colons + test for match in dict.fromkeys(matches)]
    return found or list(suite.paths)


def collect(matrix: Matrix, suites: Iterable[Suite]) -> FileSet:
    root = matrix.root
    names: set[str] = set()
    for suite in suites:
        for path in (path for entry in (*suite.paths, *suite.files) for path in paths.expand(root, entry)):
            names.update(walk(root, path, [Path("out")], follow_all=True))
            above = (folder / name for folder in PurePosixPath(path).parents for name in _FOUND_ABOVE)
            names.update(str(file) for file in above if (root / file).is_file())
    return FileSet.of(root, names, keep_links=False)


def for_benchmarks(matrix: Matrix, benchmarks: Iterable[Benchmark]) -> FileSet:
    root = matrix.root
    found = (path for each in benchmarks for entry in (each.script, *each.files) for path in paths.expand(root, entry))
    names = (name for path in found for name in walk(root, path, [Path("out")], follow_all=True))
    return FileSet.of(root, names, keep_links=False)


def without_packages(files: FileSet, wheel: Path) -> FileSet:
    """Leave out the project's own modules, so that tests can only import the wheel's."""
    with zipfile.ZipFile(wheel) as archive:
        members = {name: wheels.site_path(name) or "" for name in archive.namelist()}
        shipped = {
            path: digest.of_bytes(archive.read(name))
            for name, path in members.items()
            if path.endswith(".py") and path.partition("/")[0].removesuffix(".py") not in TEST_PACKAGES
        }

    def is_shipped(name: str, fingerprint: str) -> bool:
        parts = PurePosixPath(name).parts
        if is_test_code(name):
            return False
        return name in shipped or any(shipped.get("/".join(parts[i:])) == fingerprint[4:] for i in range(len(parts)))

    return FileSet(files.root, {name: entry for name, entry in files.entries.items() if not is_shipped(name, entry)})
