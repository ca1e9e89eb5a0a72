"""The one reader of `ar` archives agrees with the `ar` program."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from helpers.manual import ROOT
from helpers.projects import write
from kernelkiln.guest.builder import ar_archives

FILES = {"odd": "123", "a name of more than sixteen bytes": "", "last": "1"}


@pytest.fixture
def archive(tmp_path):
    subprocess.run(["ar", "rc", "a.a", *FILES], cwd=write(tmp_path, FILES), check=True)
    return (tmp_path / "a.a").read_bytes()


def test_each_member_has_its_full_name_and_its_content(archive):
    assert {each.name: each.content(archive).decode() for each in ar_archives.members(archive)} == FILES


def test_a_static_library_starts_with_its_index_of_symbols(tmp_path):
    subprocess.run("cc -c f.c && ar rcs f.a f.o", shell=True, cwd=write(tmp_path, {"f.c": "int f = 1;"}), check=True)
    names = [each.name for each in ar_archives.members((tmp_path / "f.a").read_bytes())]
    assert names == [ar_archives.SYMBOL_INDEX, "f.o"]


@pytest.mark.parametrize("following", [b"", bytes(100), ar_archives.MAGIC + bytes(100)])
def test_an_archive_is_measured_without_what_follows_it(archive, following):
    data = archive + following
    assert ar_archives.size_of(lambda offset, count: data[offset : offset + count], len(data)) == len(archive)


def test_a_damaged_archive_is_refused(archive):
    for damaged in (archive[1:], archive[:-2], archive[:-10], archive + b"more", archive.replace(b"`\n", b"??")):
        with pytest.raises(ValueError, match="ar archive"):
            ar_archives.members(damaged)


def test_the_scripts_that_the_flake_copies_for_a_toolchain_import_without_the_others(tmp_path):
    (listed,) = re.findall(r'\[([^]]*"toolchain_edits.py"[^]]*)]', (ROOT / "nix/image.nix").read_text())
    modules = re.findall(r'"(\w+)\.py"', listed)
    for module in modules:
        shutil.copy(Path(ar_archives.__file__).with_name(f"{module}.py"), tmp_path)
    subprocess.run([sys.executable, "-S", "-c", f"import {', '.join(modules)}"], cwd=tmp_path, check=True)
