"""The receipt, the summary and the exit code of each verdict, from real runs in the `env` runtime."""

import json
import re
import shutil
from pathlib import Path
from typing import Any

import pytest

from behaviour.outside import PYTHON, assert_golden_json, copy_project, files_in, kiln
from helpers.driver import fake_driver

Variables = dict[str, str]
# These lines of a summary have a form that programs may read. The others explain, in words that may change.
_PARSED = re.compile(r"\S+: \w+$|  (wheel|gpu|suite \w+:|benchmark \w+:|bundle|receipt) ")


def masked(value: Any, key: str = "") -> Any:
    """Hide times, and the sentences that explain a verdict. Whether each is there stays visible."""
    if key in ("seconds", "slowest") and isinstance(value, dict):
        # Whether a run downloads anything depends on what other tests have left in the cache that they share.
        return dict.fromkeys(sorted(value.keys() - {"download"}), "MASKED")
    if key in ("time", "seconds", "reason", "problems", "gaps", "warnings") and value:
        return ["MASKED"] * len(value) if isinstance(value, list) else "MASKED"
    if key == "kiln":
        return dict.fromkeys(value, "MASKED")
    if isinstance(value, dict):
        return {name: masked(each, name) for name, each in sorted(value.items())}
    return value


def read_receipt(project: Path) -> dict[str, Any]:
    return json.loads((project / "out/gpu/receipt.json").read_text())


@pytest.fixture(scope="module")
def variables(build_cache: Variables, tmp_path_factory: pytest.TempPathFactory) -> Variables:
    return build_cache | {"LD_LIBRARY_PATH": fake_driver(tmp_path_factory.mktemp("driver"))["LD_LIBRARY_PATH"]}


@pytest.fixture(scope="module")
def first_build(variables: Variables, tmp_path_factory: pytest.TempPathFactory) -> tuple[Path, str]:
    """A project with one fake sm_90 GPU, and the summary of its first build. Every later build is cached."""
    project = copy_project("gpu", tmp_path_factory.mktemp("first"))
    replace(project / "matrix.yaml", "    image: gpu\n", '    image: gpu\n    env: {FAKE_GPUS: "90"}\n')
    return project, kiln(project, "build", "--runtime=env", env=variables).stdout


@pytest.fixture
def project(first_build: tuple[Path, str], tmp_path: Path) -> Path:
    return shutil.copytree(first_build[0], tmp_path / "gpu", ignore=shutil.ignore_patterns("out"))


def replace(file: Path, old: str, new: str) -> None:
    assert old in file.read_text()
    file.write_text(file.read_text().replace(old, new))


def assert_run(name: str, project: Path, summary: str) -> None:
    lines = [line for line in summary.splitlines() if _PARSED.match(line)]
    files = sorted(path.name for path in (project / "out/gpu").glob("[!.]*"))
    assert_golden_json(
        f"runs/{name}.json", {"summary": lines, "files": files, "receipt": masked(read_receipt(project))}
    )


def test_built(first_build: tuple[Path, str]) -> None:
    assert_run("built", *first_build)


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("checked", "check --runtime=env"),
        ("partial", "check --runtime=env -- -k answer"),
        ("measured", "bench gpu --runtime=env"),
        ("bundled", "bundle gpu --runtime=env"),
    ],
)
def test_verdicts_that_exit_with_0(project: Path, variables: Variables, name: str, arguments: str) -> None:
    assert_run(name, project, kiln(project, *arguments.split(), env=variables).stdout)


def test_passed(project: Path, variables: Variables) -> None:
    assert_run("passed", project, kiln(project, "test", "--runtime=env", env=variables).stdout)


def test_failed(project: Path, variables: Variables) -> None:
    replace(project / "tests/test_tiny.py", "assert tiny.answer() == 42", 'pytest.fail("wrong answer")')
    assert_run("failed", project, kiln(project, "test", "--runtime=env", env=variables, expect=1).stdout)


def test_incomplete(project: Path, variables: Variables) -> None:
    replace(project / "matrix.yaml", 'gpu: {arch: "9.0"}', 'gpu: {arch: "8.0"}')
    assert_run("incomplete", project, kiln(project, "test", "--runtime=env", env=variables, expect=3).stdout)


def test_error_when_docker_host_names_no_engine(project: Path, variables: Variables, tmp_path: Path) -> None:
    no_engine = variables | {"DOCKER_HOST": f"unix://{tmp_path}/absent"}
    assert_run("error", project, kiln(project, "check", "--runtime=docker", env=no_engine, expect=4).stdout)


def test_the_variables_for_python_sandbox_and_cache(tmp_path: Path) -> None:
    project, mark, python = copy_project("pure", tmp_path), tmp_path / "used", tmp_path / "python"
    python.write_text(f'#!/bin/sh\n: > "{mark}"\nexec "{PYTHON}" "$@"\n')
    python.chmod(0o755)
    chosen = {"KILN_PYTHON": str(python), "KILN_SANDBOX": "0", "KILN_CACHE": str(tmp_path / "cache")}
    kiln(project, "build", "--runtime=host", env=chosen)
    receipt = json.loads((project / "out/cpu/receipt.json").read_text())
    assert mark.exists()
    assert files_in(tmp_path / "cache")
    assert (receipt["runtime"], receipt["build"]["network"], receipt["build"]["reproducible"]) == ("host", True, False)
    assert "image" in [entry["name"] for entry in receipt["drift"]]
