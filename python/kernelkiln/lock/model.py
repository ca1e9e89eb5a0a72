"""The lock format, and reading a lock that is still fresh."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from kernelkiln import digest
from kernelkiln.errors import BadInput
from kernelkiln.matrix import Image, Matrix
from kernelkiln.project import requirements

FORMAT_VERSION = 1
# Raise this with any change to image/ that alters the bytes made from the same packages.
RECIPE = 1

Word = Annotated[str, Field(pattern=r"^\w[\w.+!-]*$")]


class Package(BaseModel):
    model_config = ConfigDict(frozen=True)

    name: Word
    version: Word
    channel: Word | None = None
    subdir: Word | None = None
    index: Word | None = None
    file: Word
    size: int
    sha256: Annotated[str, Field(pattern=r"^[0-9a-f]{64}$")]
    depends: tuple[str, ...] = ()


class Lock(BaseModel):
    model_config = ConfigDict(frozen=True)

    version: int
    platform: Literal["linux-64"]
    recipe: int
    inputs: dict[str, Any]
    packages: tuple[Package, ...]

    @property
    def conda(self) -> list[Package]:
        return [package for package in self.packages if package.channel]

    @property
    def wheels(self) -> list[Package]:
        return [package for package in self.packages if not package.channel]

    def text(self) -> str:
        """JSON with a line for each package, so that a diff shows what moved."""
        head = json.dumps(self.model_dump(exclude={"packages"}), indent=2).removesuffix("\n}")
        rows = ",\n".join(f"    {json.dumps(each.model_dump(exclude_defaults=True))}" for each in self.packages)
        return f'{head},\n  "packages": [\n{rows}\n  ]\n}}\n'


@dataclass(frozen=True)
class LockedImage:
    name: str
    spec: Image
    lock: Lock
    root: Path
    # Where the matrix says that it is published.
    registry: str | None = None

    @property
    def sha256(self) -> str:
        return digest.of_bytes(self.lock.text().encode())

    @property
    def toolchain(self) -> list[str | None]:
        """What decides the compilers."""
        return [
            str(self.lock.recipe),
            self.lock.inputs.get("base"),
            *(package.sha256 for package in self.lock.conda),
        ]

    def python_versions(self) -> dict[str, str]:
        """The Python distributions that the lock promises."""
        versions = {package.name: package.version for package in self.lock.wheels}
        return ({"torch": self.spec.torch} if self.spec.torch else {}) | versions

    def python_version(self) -> str:
        locked = (package.version for package in self.lock.conda if package.name == "python")
        return self.spec.python if self.spec.base else next(locked, self.spec.python)


def path_of(matrix: Matrix, image: str) -> Path:
    return matrix.root / "images" / f"{image}.lock.json"


def inputs_of(matrix: Matrix, name: str) -> dict[str, Any]:
    """All that a lock depends on. Hosts are left out: a base is its digest, and an index is a hash."""
    image = matrix.images[name]
    declared = requirements.read(matrix.project_dir)
    inputs = {
        "python": image.python,
        "torch": image.torch,
        "cuda": image.cuda,
        "rocm": image.rocm,
        "base": image.base and image.base.partition("@")[2],
        "dockerfile": image.dockerfile,
        "install-torch": image.install_torch,
        "index": image.index and digest.of_bytes(image.index.rstrip("/").encode()),
        "pip": list(requirements.normalized(image.pip)),
        "conda": sorted(set(image.conda)),
        "build-requirements": list(declared.build),
        "run-requirements": list(declared.run),
    }
    return {key: value for key, value in inputs.items() if value}


def read(path: Path) -> Lock:
    try:
        data = json.loads(path.read_bytes())
        for key, known in (("version", FORMAT_VERSION), ("recipe", RECIPE)):
            if isinstance(data, dict) and isinstance(data.get(key), int) and data[key] > known:
                raise BadInput(f"{path} has {key} {data[key]}, and this kiln knows up to {known}. Upgrade kiln.")
        return Lock.model_validate(data)
    except ValidationError as error:
        first = error.errors()[0]
        cause = f"{'.'.join(map(str, first['loc']))}: {first['msg']}"
    except ValueError as error:
        cause = str(error)
    raise BadInput(f"{path} is damaged ({cause}). Restore it, or delete it and run `kiln lock`.")


def changed_inputs(lock: Lock, inputs: dict[str, Any]) -> list[str]:
    return sorted(key for key in lock.inputs | inputs if lock.inputs.get(key) != inputs.get(key))


def fresh(matrix: Matrix, name: str) -> LockedImage:
    path = path_of(matrix, name)
    if not path.is_file():
        raise BadInput(f"image '{name}' has no lock at {path}. Run `kiln lock {name}`.")
    lock = read(path)
    if changed := changed_inputs(lock, inputs_of(matrix, name)):
        raise BadInput(f"{path} is stale: {', '.join(changed)} changed. Run `kiln lock {name}`.")
    return LockedImage(name, matrix.images[name], lock, matrix.root, matrix.registry)
