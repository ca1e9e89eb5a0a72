"""Computed requirements, dependencies with no wheel, and bundles that carry them: in a real image."""

import json
import shutil
import subprocess

import pytest

from helpers.indexes import commit, git, index, make_sdist
from helpers.projects import C_MODULE, C_PROJECT, edit, kiln, make_wheel, receipt, write
from kernelkiln.engine.client import Engine

SETUP = """
    import os
    import helper  # as others import torch
    from setuptools import Extension, setup
    needs = [f"matching=={helper.VERSION}"]
    if os.environ.get("FLAVOUR") == "other":
        needs.append("flavoured")
    setup(
        name="tiny",
        version="1.0",
        packages=["tiny"],
        ext_modules=[Extension("tiny._c", ["c.c"])],
        setup_requires=["helper"],
        install_requires=needs,
        extras_require={"test": needs + ["tester"], "docs": ["absent"]},
    )
"""
COMPILED = """
    import socket
    import helper
    from setuptools import Extension, setup
    assert [name for _, name in socket.if_nameindex() if name.startswith("e")] == []
    setup(
        name="compiled",
        version="2.0",
        packages=["compiled"],
        ext_modules=[Extension("compiled._c", ["c.c"])],
        setup_requires=["helper"],
        install_requires=[f"matching=={helper.VERSION}"],
    )
"""
TAGGED = """
    import subprocess
    from setuptools import setup
    setup(name="tagged", version=subprocess.check_output(["git", "describe", "--tags"], text=True), packages=["part"])
"""


@pytest.fixture
def served(project, tmp_path):
    """The folder of an index that the project's image names."""
    folder = tmp_path / "served"
    for name in ("helper", "matching", "flavoured", "tester"):
        make_wheel(folder, name, "1.0")
    make_wheel(folder, "matching", "2.0")
    with index(folder) as url:
        edit(project / "matrix.yaml", 'tiny: {python: "3.12"}', f'tiny: {{python: "3.12", index: "{url}", pip: []}}')
        yield folder
    if made := locked(project) and kiln(project, "image", "tiny").stdout.split()[1]:
        Engine.connect().remove(made)


def locked(project):
    return {each["name"]: each for each in json.loads((project / "images/tiny.lock.json").read_text())["packages"]}


def test_requirements_that_setup_py_computes_are_locked(project, served):
    (project / "pyproject.toml").unlink()
    write(project, {"setup.py": SETUP})
    edit(project / "matrix.yaml", "project: {", "project: {extras: [test], ")
    edit(project / "matrix.yaml", "FLAVOUR: other", "FLAVOUR: plain")
    assert "(setup.py:4: `helper.VERSION` is not a constant), and that takes an image" in kiln(project, "lock").stderr
    assert (locked(project)["matching"]["version"], "tester" in locked(project)) == ("1.0", True)
    assert "flavoured" not in locked(project)

    edit(project / "setup.py", 'version="1.0"', 'version="1.1"')
    edit(project / "matrix.yaml", "FLAVOUR: plain", "FLAVOUR: other")
    kiln(project, "lock", "--check", env={"DOCKER_HOST": f"unix://{project}/no-engine"})
    assert "flavoured is not installed. Run `kiln lock`" in kiln(project, "check", "other", expect=1).output
    first = receipt(project, "other")["image"]["ref"]
    assert "added flavoured 1.0" in kiln(project, "lock").stdout
    kiln(project, "check", "other")
    Engine.connect().remove(first)


def test_requirements_that_setup_py_builds_from_constants_are_locked_with_no_image(project_without_engine, tmp_path):
    project, needs = project_without_engine, "['matching<2', 'tester; python_version < \"3\"']"
    code = f"from setuptools import setup\nmore = {{'version': 1 / 0}}\nsetup(install_requires={needs} + [], **more)"
    write(project, {"setup.py": code}).joinpath("pyproject.toml").unlink()
    for version in ("1.0", "2.0"):
        make_wheel(tmp_path / "served", "matching", version)
    with index(tmp_path / "served") as url:
        edit(project / "matrix.yaml", '"3.12"}', f'"3.12", index: "{url}"}}')
        assert kiln(project, "lock").stderr.splitlines() == ["[tiny] solving"]
    assert (locked(project)["matching"]["version"], "tester" in locked(project)) == ("1.0", False)
    assert kiln(project, "lock").output == "tiny: up to date\n"


def test_what_code_adds_to_a_literal_list_is_locked_and_the_earlier_lock_is_not_stale(project, served):
    (project / "pyproject.toml").unlink()
    code = "from setuptools import setup\nneeds = ['helper']\nsetup(packages=['tiny'], install_requires=needs)\n"
    write(project, {"setup.py": code})
    assert "takes an image" not in kiln(project, "lock").stderr
    edit(project / "setup.py", "needs = ['helper']", "needs = alias = ['helper']\nalias.append('tester')")
    kiln(project, "lock", "--check")
    assert "added tester 1.0" in kiln(project, "lock").stdout


def test_an_sdist_and_a_commit_give_the_same_image_again_and_travel_in_a_bundle(project, served, tmp_path, cache):
    make_sdist(served, "compiled", "2.0", {"setup.py": COMPILED, "c.c": C_MODULE, "compiled/__init__.py": ""})
    commit(tmp_path / "part", {"__init__.py": "FROM = 'submodule'\n"})
    commit(tmp_path / "tagged", {"setup.py": TAGGED})
    git(tmp_path / "tagged", "submodule", "add", "-q", (tmp_path / "part").as_uri(), "part")
    pinned = commit(tmp_path / "tagged", {})
    git(tmp_path / "tagged", "tag", "3.1")
    edit(project / "matrix.yaml", "pip: []", f"pip: [compiled, 'tagged @ git+{(tmp_path / 'tagged').as_uri()}@main']")
    test = "import compiled._c, matching, part\ndef test_it():\n    assert compiled._c.answer() == 42 and part.FROM\n"
    write(project, {"tests/test_deps.py": test})
    kiln(project, "lock")
    sources = [locked(project)[name] for name in ("compiled", "tagged")]
    assert (sources[1]["commit"], sources[1]["version"], locked(project)["matching"]["version"]) == (
        pinned,
        "3.1",
        "1.0",
    )
    kiln(project, "check", "cpu")
    first = receipt(project)
    assert first["build"]["reproducible"]

    # Another machine, after the branch has moved on.
    commit(tmp_path / "tagged", {"setup.py": "raise SystemExit(1)"})
    Engine.connect().remove(first["image"]["ref"])
    for source in sources:
        for sha256 in (source["sha256"], source["wheel"]["sha256"]):
            shutil.rmtree(cache / "downloads" / sha256)
    assert "building compiled 2.0" in kiln(project, "bundle", "cpu", "--with-deps", "-o", "t.pyz").stderr
    assert receipt(project)["image"]["id"] == first["image"]["id"]

    # conda's Python sees nothing of the image's virtual environment, not even pytest.
    kiln(project, "shell", "cpu", "--", "/kiln/conda/bin/python", "t.pyz", "--out=out/bare", stdin=subprocess.DEVNULL)
    ran = receipt(project, "bare")
    assert (ran["verdict"], ran["suites"]["unit"]["passed"], ran["versions"]["compiled"]) == ("passed", 2, "2.0")
    assert ran["versions"]["pytest"] == locked(project)["pytest"]["version"]
    drift = {each["name"] for each in ran["drift"]}
    assert "helper" in drift and drift.isdisjoint({"pytest", "tagged", "matching"})


def test_a_source_that_builds_to_other_bytes_each_time_is_named_in_the_receipt(project, served):
    code = "import uuid, setuptools\nopen('dice.py', 'w').write(f'# {uuid.uuid4()}')\n"
    files = {"setup.py": code + "setuptools.setup(name='dice', version='1', py_modules=['dice'])"}
    make_sdist(served, "dice", "1", files | {"PKG-INFO": "Metadata-Version: 2.2\nName: dice\nVersion: 1\n"})
    edit(project / "matrix.yaml", "pip: []", "pip: [dice]")
    assert "warning: dice" in kiln(project, "lock").stderr
    kiln(project, "build", "cpu")
    build = receipt(project)["build"]
    assert (build["reproducible"], "dice is built from source" in build["caveats"][0]) == (False, True)


@pytest.mark.parametrize(
    ("files", "code", "said"),
    [
        ({"setup.py": "import unlisted"}, 2, "No module named 'unlisted'"),
        (C_PROJECT | {"c.c": "oops"}, 1, "c.c:1:1: error"),
    ],
)
def test_a_source_that_fails_names_the_cause_and_leaves_the_lock(project, tmp_path, files, code, said):
    before = locked(project)
    commit(tmp_path / "broken", files)
    write(project, {"r.txt": f"git+{(tmp_path / 'broken').as_uri()}\n"})
    edit(project / "matrix.yaml", "project: {", "project: {requirements: [r.txt], ")
    error = kiln(project, "lock", expect=code).stderr
    assert said in error and "`pip-env`" in error
    assert locked(project) == before
