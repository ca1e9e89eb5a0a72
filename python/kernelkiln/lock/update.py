"""Writes an image's lock."""

from collections.abc import Sequence

from kernelkiln import digest
from kernelkiln.cache import Cache, replacing
from kernelkiln.errors import BadInput
from kernelkiln.lock import conda, download, model
from kernelkiln.lock.model import Lock, Package
from kernelkiln.lock.pypi import Index, Offer
from kernelkiln.lock.wanted import Wanted, wanted
from kernelkiln.matrix import Image, Matrix
from kernelkiln.matrix.torch_stack import is_torch_stack
from kernelkiln.progress import Progress
from kernelkiln.project import requirements


def update(matrix: Matrix, name: str, cache: Cache, progress: Progress, *, upgrade: bool) -> list[str]:
    """Bring the lock up to date, and describe what changed. A fresh lock needs no network."""
    path = model.path_of(matrix, name)
    inputs = model.inputs_of(matrix, name)
    old = model.read(path) if path.exists() else None
    if old and not upgrade and not model.changed_inputs(old, inputs):
        return []
    keep = None if upgrade else old
    image = matrix.images[name]
    with progress.step("lock", "solving"):
        try:
            declared = requirements.read(matrix.project_dir)
            needs, packages = _conda(image, declared, keep.conda if keep else (), cache, progress)
            packages += _wheels(image, needs, keep.wheels if keep else (), cache)
        except BadInput as error:
            raise BadInput(f"image '{name}': {error}") from error
    new = Lock(
        version=model.FORMAT_VERSION,
        platform="linux-64",
        recipe=model.RECIPE,
        inputs=inputs,
        packages=tuple(packages),
    )
    with replacing(path) as temporary:
        temporary.write_text(new.text(), encoding="utf-8")
    return _changes(old, new)


def _conda(
    image: Image, declared: requirements.Declared, keep: Sequence[Package], cache: Cache, progress: Progress
) -> tuple[Wanted, list[Package]]:
    needs = wanted(image, declared)
    try:
        return needs, conda.solve(needs.conda, keep, cache)
    except BadInput:
        # PyPI's torch is a CUDA build, which these must not get.
        if image.torch_source != "conda" or image.rocm or "+cpu" in (image.torch or ""):
            raise
    needs = wanted(image, declared, cpu_torch=False)
    packages = conda.solve(needs.conda, keep, cache)
    progress.note(f"conda-forge has no CPU build of torch {image.torch} that fits, so this takes PyPI's larger one")
    return needs, packages


def _wheels(image: Image, needs: Wanted, keep: Sequence[Package], cache: Cache) -> list[Package]:
    index = Index(image, cache)
    versions = index.resolve(needs.pip, needs.provided, {package.name: package.version for package in keep})
    if image.torch_source == "base":
        versions = {name: version for name, version in versions.items() if not is_torch_stack(name)}
    offers = index.offers(versions)
    kept = {package.file: package for package in keep}
    packages = []
    for name in sorted(versions):
        own = [offer for offer in offers if offer.name == name]
        still_offered = [kept[offer.file] for offer in own if offer.file in kept]
        packages.append(still_offered[0] if still_offered else _pin(index.best(own), index, cache))
    return packages


def _pin(offer: Offer, index: Index, cache: Cache) -> Package:
    size, sha256 = offer.size, offer.sha256
    if sha256 and not size and offer.url.startswith("http"):
        size = download.size_at(offer.url)
    if not size or not sha256:
        with cache.scratch() as folder, download.client() as http:
            file = folder / "wheel"
            download.transfer(http, offer.url, file, lambda _: None)
            size, sha256 = file.stat().st_size, sha256 or digest.of_file(file)
    return Package(
        name=offer.name,
        version=offer.version,
        index=index.name_of(offer),
        file=offer.file,
        size=size,
        sha256=sha256,
    )


def _changes(old: Lock | None, new: Lock) -> list[str]:
    if old is None:
        return [f"locked {len(new.packages)} packages"]
    before, after = ({(each.name, bool(each.channel)): each for each in lock.packages} for lock in (old, new))
    lines = []
    for key in sorted(before | after):
        was, now = before.get(key), after.get(key)
        if was and now and was.file != now.file:
            same = was.version == now.version
            lines.append(f"{was.file} -> {now.file}" if same else f"{now.name} {was.version} -> {now.version}")
        elif now and not was:
            lines.append(f"added {now.name} {now.version}")
        elif was and not now:
            lines.append(f"removed {was.name} {was.version}")
    return lines or ([] if old == new else ["same packages, new inputs"])
