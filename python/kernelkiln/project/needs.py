"""Collects the Python packages that a matrix and its project need in an image, and where those may come from."""

import os
from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from packaging.requirements import Requirement

from kernelkiln.core.errors import BadInput
from kernelkiln.matrix import Image, Matrix
from kernelkiln.project import requirement_files, requirements, urls
from kernelkiln.project.requirement_files import Listed
from kernelkiln.project.requirements import Declared


@dataclass(frozen=True)
class Origins:
    """The sources of packages besides pip's settings. Their URLs can hold secrets, so a lock has only names."""

    # The URL of each index by its name, in the order in which the indexes are asked.
    indexes: dict[str, str] = field(default_factory=dict)
    # The index to use in place of pip's own.
    default: str | None = None
    find_links: tuple[str, ...] = ()
    no_index: bool = False
    prereleases: bool = False
    # For each direct URL as a lock holds it, the URL as it was written.
    direct: dict[str, str] = field(default_factory=dict)

    @classmethod
    def of_image(cls, image: Image) -> "Origins":
        return cls({"image": image.index} if image.index else {}, direct=_direct(image.pip))

    def url_for(self, public: str) -> str:
        """Return the URL to fetch. Variables are expanded in the user's own URLs, never in a package's."""
        return urls.expanded(self.direct[public]) if public in self.direct else public


@dataclass(frozen=True)
class Needs:
    declared: Declared
    listed: Listed
    extras: tuple[str, ...]

    def origins(self, image: Image) -> Origins:
        listed, declared = self.listed, self.declared
        extra = [url for url in listed.extra_indexes if not urls.is_torchs_own(url)]
        names = (f"extra-{number}" for number in range(1, len(extra) + 1))
        written = (*declared.build, *declared.run, *declared.extras, *listed.requirements, *listed.constraints)
        return Origins(
            indexes=Origins.of_image(image).indexes | dict(zip(names, extra, strict=True)),
            default=listed.index if listed.index and not urls.is_torchs_own(listed.index) else None,
            find_links=tuple(listed.find_links.values()),
            no_index="--no-index" in listed.switches,
            prereleases="--pre" in listed.switches,
            direct=_direct([*written, *image.pip]),
        )

    @property
    def passed_over(self) -> list[str]:
        """List the indexes of torch builds, which are not used because the image's entry decides its torch."""
        named = filter(None, (self.listed.index, *self.listed.extra_indexes))
        return [urls.public(url) for url in named if urls.is_torchs_own(url)]


def of(matrix: Matrix, image: str | None = None) -> Needs:
    """Read what the project needs, in any image or in the one that is named."""
    files = [matrix.root / name for name in matrix.project.requirements]
    listed = requirement_files.read(files, matrix.project_dir)
    extras = tuple(sorted({*matrix.project.extras, *listed.extras}))
    declared = requirements.read(matrix.project_dir, extras)
    users = [target for target in matrix.targets.values() if target.image == image]
    # An image that only tests other targets' wheels may have another torch than the build requires. Its literal
    # requirements then stand, since the back end might not run there.
    if users and all(target.wheel_from for target in users) and not declared.computed:
        declared = replace(declared, build=(), setup=declared.setup and (), why_not_evaluated=None)
    return Needs(declared, listed, extras)


def of_entry(image: Image) -> tuple[str, ...]:
    try:
        return requirements.normalized(image.pip)
    except ValueError as error:
        raise BadInput(f"in an image's `pip`: {error}") from error


def files_read(matrix: Matrix) -> list[str]:
    """List the requirements files that the project uses, relative to the matrix's folder."""
    needs = of(matrix)
    paths = [*needs.listed.files, *(matrix.project_dir / name for name in needs.declared.files)]
    return sorted({os.path.relpath(path, matrix.root) for path in paths})


def _direct(texts: Iterable[str]) -> dict[str, str]:
    written = (Requirement(text).url for text in texts if "://" in text)
    return {urls.public(url): url for url in written if url}
