"""The files that a target's suites and benchmarks need."""

import re
import zipfile
from collections.abc import Iterable, Sequence
from pathlib import Path, PurePosixPath

from kernelkiln import digest
from kernelkiln.matrix import Benchmark, Matrix, Suite, paths
from kernelkiln.project.files import FileSet, walk
from kernelkiln.runner import wheel as wheels
from kernelkiln.runner.origins import is_test_code

# What pytest reads in each folder above a test.
_FOUND_ABOVE = (
    *("conftest.py", "__init__.py"),
    *("pytest.toml", ".pytest.toml", "pytest.ini", ".pytest.ini", "pyproject.toml", "tox.ini", "setup.cfg"),
)
_IMPORT = re.compile(rb"^\s*(?:from|import)\s+(\w+)", re.MULTILINE)
_ABOVE_TESTS = re.compile(r"(.+?/)tests?/")


def pytest_paths(root: Path, entry: str) -> list[str]:
    """An entry of `paths` with its glob spelled out, and any `::test` kept."""
    path, colons, test = entry.partition("::")
    matches = paths.expand(root, entry)
    if not (root / path).exists():
        found = (name for match in matches for name in walk(root, match, follow_all=True))
        modules = [name for name in found if name.endswith(".py") and Path(name).name not in _FOUND_ABOVE]
        matches = modules or matches
    return [match + colons + test for match in dict.fromkeys(matches)]


def collect(matrix: Matrix, suites: Iterable[Suite]) -> FileSet:
    return FileSet.of(matrix.root, names(matrix, suites), keep_links=False)


def names(matrix: Matrix, suites: Iterable[Suite]) -> set[str]:
    root = matrix.root
    entries = [entry for suite in suites for entry in (*suite.paths, *suite.files, *_own_wrapper(root, suite))]
    return _names(root, entries, and_above=_FOUND_ABOVE)


def for_benchmarks(matrix: Matrix, benchmarks: Iterable[Benchmark]) -> FileSet:
    entries = (entry for each in benchmarks for entry in (each.script, *each.files))
    return FileSet.of(matrix.root, _names(matrix.root, entries), keep_links=False)


def _names(root: Path, entries: Iterable[str], and_above: Sequence[str] = ()) -> set[str]:
    found: set[str] = set()
    for path in (path for entry in entries for path in paths.expand(root, entry)):
        found.update(walk(root, path, [Path("out")], follow_all=True))
        above = (folder / name for folder in PurePosixPath(path).parents for name in and_above)
        found.update(str(file) for file in above if (root / file).is_file())
    return found


def _own_wrapper(root: Path, suite: Suite) -> list[str]:
    """A wrapper that is a script of the project travels with the tests."""
    programs = [PurePosixPath(word) for word in suite.wrapper[:1] if "/" in word]
    return [
        str(each) for each in programs if not each.is_absolute() and ".." not in each.parts and (root / each).is_file()
    ]


def without_packages(files: FileSet, wheel: Path) -> FileSet:
    """Leave out the project's own modules, so that tests can only import the wheel's."""
    with zipfile.ZipFile(wheel) as archive:
        members = {wheels.site_path(name) or "": name for name in archive.namelist() if name.endswith(".py")}
        shipped = {path: archive.read(name) for path, name in members.items() if not is_test_code(path)}
    hashes = {path: digest.of_bytes(text) for path, text in shipped.items()}
    # These are the project's even if the wheel lacks them: what it imports, and the packages that hold tests.
    imported = {name.decode() for text in shipped.values() for name in _IMPORT.findall(text)}
    holders = {found[1] + "__init__.py" for name in files.entries if (found := _ABOVE_TESTS.match(name))}

    def is_projects(name: str) -> bool:
        parts = PurePosixPath(name).parts
        if is_test_code(name) or not name.endswith(".py"):
            return False
        if name in shipped or name in holders or parts[0].removesuffix(".py") in imported:
            return True
        endings = ("/".join(parts[start:]) for start in range(len(parts)))
        return files.content_sha256(name) in {hashes[ending] for ending in endings if ending in hashes}

    return FileSet(files.root, {name: entry for name, entry in files.entries.items() if not is_projects(name)})
