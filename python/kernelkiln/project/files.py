"""Sets of files, identified by content and never by time."""

import fnmatch
import os
import shutil
import subprocess
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from kernelkiln import digest

# 1980-01-01 12:00 UTC: a zip can hold it in any time zone.
EPOCH = 315576000

LITTER = (".git", ".hg", "__pycache__", "*.pyc", ".*_cache", ".hypothesis", ".tox", ".nox", "*.egg-info")
# What an earlier build in the checkout left must not stand in for this one.
_BUILT_FILES = ("*.o", "*.so", "*.pyz")
_BUILT_FOLDERS = ("build", "dist", "_skbuild")


@dataclass(frozen=True)
class FileSet:
    root: Path
    # Relative path to a fingerprint: "link:TARGET", or the mode and the content's hash.
    entries: dict[str, str]
    # The text of entries that are not under `root`.
    made: dict[str, str] = field(default_factory=dict)

    @classmethod
    def of(cls, root: Path, names: Iterable[str], *, keep_links: bool) -> "FileSet":
        return cls(root, {name: _fingerprint(root, name, keep_links) for name in sorted(set(names))})

    def with_file(self, name: str, text: str) -> "FileSet":
        entries = self.entries | {name: f"644:{digest.of_bytes(text.encode())}"}
        return FileSet(self.root, dict(sorted(entries.items())), self.made | {name: text})

    @property
    def sha256(self) -> str:
        return digest.of_value(self.entries)

    def content_sha256(self, name: str) -> str | None:
        """None for a link."""
        kind, _, value = self.entries[name].partition(":")
        return None if kind == "link" else value

    def copy_to(self, folder: Path) -> "FileSet":
        """Copy with fixed times and modes. The result describes the copy, even if a file was just edited."""
        for name, fingerprint in self.entries.items():
            copy = folder / name
            copy.parent.mkdir(parents=True, exist_ok=True)
            copy.unlink(missing_ok=True)
            if fingerprint.startswith("link:"):
                copy.symlink_to(fingerprint.removeprefix("link:"))
                continue
            if name in self.made:
                copy.write_text(self.made[name], encoding="utf-8")
            else:
                shutil.copyfile(self.root / name, copy)
            copy.chmod(int(fingerprint[:3], 8))
            os.utime(copy, (EPOCH, EPOCH))
        return FileSet.of(folder, self.entries, keep_links=True)


def source_files(project: Path, leave_out: Iterable[Path]) -> FileSet:
    return FileSet.of(project, source_names(project, leave_out), keep_links=True)


def source_names(project: Path, leave_out: Iterable[Path] = ()) -> list[str]:
    """What git tracks or would track; outside git, all but caches and earlier builds."""
    skipped = [path.relative_to(project) for path in leave_out if path.is_relative_to(project) and path != project]
    names = _from_git(project)
    if names is None or not {"pyproject.toml", "setup.py"}.intersection(names):
        names = [name for name in walk(project, ".", skipped) if not _is_built(name)]
    return [name for name in names if not any(Path(name).is_relative_to(path) for path in skipped)]


def walk(root: Path, start: str, skipped: Iterable[Path] = (), *, follow_all: bool = False) -> Iterator[str]:
    """The files at or under `start`. Links that leave `root` are followed; others only if `follow_all`."""
    skip = set(skipped)

    def visit(name: Path, ancestors: frozenset[Path]) -> Iterator[str]:
        path = root / name
        if name in skip or _matches(name.name, LITTER):
            return
        if path.is_file() or (not follow_all and _inner_link(root, path)):
            yield name.as_posix()
        elif path.is_dir() and not _is_environment(path) and (real := path.resolve()) not in ancestors:
            for child in sorted(os.listdir(path)):
                yield from visit(name / child, ancestors | {real})

    return visit(Path(start), frozenset())


def _from_git(project: Path) -> list[str] | None:
    def listed(*flags: str) -> list[str]:
        output = subprocess.run(["git", "ls-files", "-z", *flags], cwd=project, capture_output=True, check=True)
        return [os.fsdecode(name) for name in output.stdout.split(b"\0") if name]

    try:
        tracked, untracked = listed("--cached"), listed("--others", "--exclude-standard")
    except (OSError, subprocess.CalledProcessError):
        return None
    environments = tuple(name.removesuffix("pyvenv.cfg") for name in untracked if name.endswith("/pyvenv.cfg"))
    wanted = [
        name
        for name in untracked
        if not (name.startswith(environments) or _is_built(name) or any(_matches(p, LITTER) for p in name.split("/")))
    ]
    return [file for name in tracked + wanted for file in _files_at(project, name)]


def _files_at(project: Path, name: str) -> Iterable[str]:
    """git lists a submodule as its folder, and still lists a deleted file."""
    folder = project / name
    if (folder / ".git").exists() and not folder.is_symlink() and (names := _from_git(folder)) is not None:
        return [f"{name.rstrip('/')}/{inner}" for inner in names]
    return walk(project, name)


def _is_built(name: str) -> bool:
    folder, slash, _ = name.partition("/")
    return bool(slash and folder in _BUILT_FOLDERS) or _matches(name, _BUILT_FILES)


def _is_environment(folder: Path) -> bool:
    return (folder / "pyvenv.cfg").is_file() or (folder / "conda-meta").is_dir()


def _matches(name: str, patterns: Iterable[str]) -> bool:
    return any(fnmatch.fnmatchcase(name, pattern) for pattern in patterns)


def _inner_link(root: Path, path: Path) -> bool:
    return path.is_symlink() and path.exists() and path.resolve().is_relative_to(root.resolve())


def _fingerprint(root: Path, name: str, keep_links: bool) -> str:
    path = root / name
    if keep_links and path.is_symlink() and (not path.exists() or _inner_link(root, path)):
        return "link:" + os.path.relpath(path.resolve(), path.parent.resolve())
    return f"{'755' if path.stat().st_mode & 0o100 else '644'}:{digest.of_file(path)}"
