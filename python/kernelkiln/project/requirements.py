"""What a project declares that it needs, read without running any of its code."""

import ast
import configparser
import tomllib
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from kernelkiln.errors import BadInput


@dataclass(frozen=True)
class Declared:
    build: tuple[str, ...]
    run: tuple[str, ...]
    backend: str
    backend_path: tuple[str, ...]


def read(project: Path) -> Declared:
    try:
        file = project / "pyproject.toml"
        pyproject = tomllib.loads(file.read_text(encoding="utf-8-sig")) if file.is_file() else {}
        system = pyproject.get("build-system", {})
        return Declared(
            build=normalized(system.get("requires", ["setuptools>=70.1"])),
            run=normalized(_run_requirements(project, pyproject)),
            backend=system.get("build-backend", "setuptools.build_meta:__legacy__"),
            backend_path=tuple(system.get("backend-path", ())),
        )
    except (OSError, ValueError, TypeError, AttributeError, configparser.Error) as error:
        raise BadInput(f"cannot read the requirements of the project in {project}: {error}") from error


def normalized(requirements: Iterable[str]) -> tuple[str, ...]:
    """One spelling and one order, so that tidying a list makes no lock stale."""
    if isinstance(requirements, str):
        raise TypeError(f"expected a list, found {requirements!r}")
    spelled = set()
    for text in requirements:
        try:
            requirement = Requirement(text)
        except InvalidRequirement:
            raise ValueError(f"{text!r} is not a requirement. Write it like 'numpy<2.4'.") from None
        if requirement.url:
            raise ValueError(f"{text!r} names a URL, which a lock cannot hold. Publish a wheel to an index.")
        requirement.name = canonicalize_name(requirement.name)
        spelled.add(str(requirement))
    return tuple(sorted(spelled))


def applying(requirements: Iterable[str], python: str) -> list[Requirement]:
    """Those whose markers hold on Linux x86-64 with this Python and no extra."""
    environment = {
        "python_version": ".".join(python.split(".")[:2]),
        "python_full_version": python if python.count(".") > 1 else f"{python}.0",
        "sys_platform": "linux",
        "platform_system": "Linux",
        "platform_machine": "x86_64",
        "extra": "",
    }
    return [each for each in map(Requirement, requirements) if not each.marker or each.marker.evaluate(environment)]


def _run_requirements(project: Path, pyproject: dict[str, Any]) -> list[str]:
    table = pyproject.get("project")
    if table is not None and "dependencies" not in table.get("dynamic", ()):
        return list(normalized(table.get("dependencies", ())))
    dynamic = pyproject.get("tool", {}).get("setuptools", {}).get("dynamic", {})
    if files := dynamic.get("dependencies", {}).get("file"):
        return _from_files(project, [files] if isinstance(files, str) else files)
    config = configparser.ConfigParser(interpolation=None)
    config.read(project / "setup.cfg", encoding="utf-8")
    listed = config.get("options", "install_requires", fallback="").strip()
    if listed.startswith("file:"):
        return _from_files(project, listed.removeprefix("file:").split(","))
    return _lines(listed) or _from_setup_py(project / "setup.py")


def _from_files(project: Path, names: Iterable[str]) -> list[str]:
    return [line for name in names for line in _lines((project / name.strip()).read_text(encoding="utf-8-sig"))]


def _lines(text: str) -> list[str]:
    return [kept for line in text.splitlines() if (kept := line.partition("#")[0].strip())]


def _from_setup_py(file: Path) -> list[str]:
    """The literal entries of `install_requires`. Computed ones are found missing when the wheel is loaded."""
    try:
        tree = ast.parse(file.read_bytes())
    except (OSError, SyntaxError):
        return []
    assigned = {
        name.id: node.value
        for node in tree.body
        if isinstance(node, ast.Assign)
        for name in node.targets
        if isinstance(name, ast.Name)
    }
    for node in ast.walk(tree):
        if isinstance(node, ast.keyword) and node.arg == "install_requires":
            value = assigned.get(node.value.id) if isinstance(node.value, ast.Name) else node.value
            if isinstance(value, ast.List | ast.Tuple):
                return [str(item.value) for item in value.elts if isinstance(item, ast.Constant)]
    return []
