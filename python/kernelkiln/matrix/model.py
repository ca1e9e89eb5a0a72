"""The keys of matrix.yaml."""

import fnmatch
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field

from kernelkiln.errors import BadInput, suggest
from kernelkiln.matrix import values as v

FORMAT_VERSION = 1


class Entry(BaseModel):
    model_config = ConfigDict(
        frozen=True, extra="forbid", defer_build=True, alias_generator=lambda name: name.replace("_", "-")
    )


class Project(Entry):
    path: v.Text = "."
    modules: Annotated[tuple[v.Module, ...], v.Many] = ()


class Image(Entry):
    python: v.PythonVersion
    torch: v.TorchVersion | None = None
    cuda: v.ToolkitVersion | None = None
    rocm: v.ToolkitVersion | None = None
    base: v.Base | None = None
    dockerfile: v.InnerPath | None = None
    install_torch: bool = False
    index: v.IndexUrl | None = None
    pip: Annotated[tuple[v.PipRequirement, ...], v.Many] = ()
    conda: Annotated[tuple[v.CondaSpec, ...], v.Many] = ()

    @property
    def vendor(self) -> Literal["nvidia", "amd"] | None:
        return "nvidia" if self.cuda else "amd" if self.rocm else None

    @property
    def torch_source(self) -> Literal["base", "index", "pypi", "conda"] | None:
        if self.base and not self.install_torch:
            return "base"
        if not self.torch:
            return None
        if self.index and "+" in self.torch:
            return "index"
        # PyPI's torch is a CUDA build, so other images take conda-forge's CPU build.
        return "pypi" if self.cuda or self.base else "conda"


class Gpu(Entry):
    arch: v.OneArch | None = None
    count: Annotated[int, Field(ge=1)] = 1


class Target(Entry):
    image: str
    suites: Annotated[tuple[str, ...], v.Many, Field(min_length=1)]
    arch: v.Archs = ()
    force_sm90: bool = False
    env: dict[v.Variable, v.Text] = {}
    instructions: dict[v.OneArch, Annotated[tuple[v.Instruction, ...], v.Many]] = {}
    gpu: Gpu | None = None
    without_gpu: str | None = None
    modules: Annotated[tuple[v.Module, ...] | None, v.Many] = None
    allowed_skips: Annotated[tuple[v.Pattern, ...], v.Many] = ()
    benchmarks: Annotated[tuple[str, ...], v.Many] = ()


class Suite(Entry):
    paths: Annotated[tuple[v.InnerPath, ...], v.Many, Field(min_length=1)]
    args: tuple[v.Text, ...] = ()
    gpu: bool = False
    min_passed: Annotated[int, Field(ge=1)] = 1
    allowed_skips: Annotated[tuple[v.Pattern, ...], v.Many] = ()
    files: Annotated[tuple[v.InnerPath, ...], v.Many] = ()
    env: dict[v.Variable, v.Text] = {}
    timeout: Annotated[float, Field(gt=0, allow_inf_nan=False)] = 1800


class Benchmark(Entry):
    script: v.InnerPath
    args: tuple[v.Text, ...] = ()
    files: Annotated[tuple[v.InnerPath, ...], v.Many] = ()
    env: dict[v.Variable, v.Text] = {}
    timeout: Annotated[float, Field(gt=0, allow_inf_nan=False)] = 1800
    # The share by which a figure may worsen before it is a regression.
    tolerance: Annotated[float, Field(ge=0, allow_inf_nan=False)] = 0.05


@dataclass(frozen=True)
class Matrix:
    file: Path
    project: Project
    images: dict[str, Image]
    targets: dict[str, Target]
    suites: dict[str, Suite]
    benchmarks: dict[str, Benchmark] = field(default_factory=dict)
    warnings: tuple[str, ...] = ()

    @property
    def root(self) -> Path:
        return self.file.absolute().parent.resolve()

    @property
    def project_dir(self) -> Path:
        return (self.root / self.project.path).resolve()

    @property
    def out_dir(self) -> Path:
        return self.root / "out"

    def make_out_dir(self, target: str) -> None:
        (self.out_dir / target).mkdir(parents=True, exist_ok=True)
        if not (self.out_dir / ".gitignore").exists():
            (self.out_dir / ".gitignore").write_text("*\n")

    def image_of(self, target: str) -> Image:
        return self.images[self.targets[target].image]

    def suites_of(self, target: str) -> dict[str, Suite]:
        return {name: self.suites[name] for name in self.targets[target].suites}

    def benchmarks_of(self, target: str) -> dict[str, Benchmark]:
        return {name: self.benchmarks[name] for name in self.targets[target].benchmarks}

    def modules_of(self, target: str) -> tuple[str, ...]:
        own = self.targets[target].modules
        return self.project.modules if own is None else own

    def gpu_of(self, target: str) -> Gpu | None:
        """The declared GPU. A GPU suite implies one."""
        needed = any(suite.gpu for suite in self.suites_of(target).values())
        return self.targets[target].gpu or (Gpu() if needed else None)

    def select(self, kind: Literal["target", "image"], patterns: Sequence[str]) -> list[str]:
        """The names that match names or globs, in order and once each."""
        names = self.targets if kind == "target" else self.images
        chosen: list[str] = []
        for pattern in patterns:
            if not (found := fnmatch.filter(names, pattern)):
                raise BadInput(f"{self.file} has no {kind} '{pattern}'. {suggest(pattern, names)}")
            chosen += found
        return list(dict.fromkeys(chosen))
