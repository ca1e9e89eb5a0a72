"""Builds the wheel of one target."""

import dataclasses
import json
import os
import shutil
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path

from kernelkiln import __version__, digest
from kernelkiln.build import diagnose
from kernelkiln.build.patch import patched
from kernelkiln.build.tree import LastBuild, Tree, cmake_setting, python_only_changes
from kernelkiln.cache import Cache, recall, remove, require_room, write_json
from kernelkiln.engine.gpus import has_driver
from kernelkiln.errors import BadInput, InfrastructureError
from kernelkiln.job import Job, programs_sha256
from kernelkiln.progress import Progress
from kernelkiln.project import requirements, submodules
from kernelkiln.project.files import EPOCH, FileSet
from kernelkiln.runtime import Place

FIXED_VARIABLES = {
    "SOURCE_DATE_EPOCH": str(EPOCH),
    "TZ": "UTC",
    "PYTHONHASHSEED": "0",
    "PYTHONDONTWRITEBYTECODE": "1",
    "PYTHONUNBUFFERED": "1",
    "PIP_NO_INDEX": "1",
}
# Every file has the same time here, so ccache must go by content.
_CCACHE = {"CCACHE_DEPEND": "1", "CCACHE_NOINODECACHE": "1", "CCACHE_MAXSIZE": "5G"}
_PROXIES = ("http_proxy", "https_proxy", "no_proxy")
_ROOM_TO_COMPILE = 200_000_000


@dataclass(frozen=True)
class Order:
    target: str
    source: FileSet
    env: Mapping[str, str]
    archs: int
    # The suites' files that lie inside the project, relative to it.
    tests: Collection[str] = ()
    builds_at_once: int = 1
    one_core: bool = False
    network: bool = False
    # Of the GPU to attach.
    gpu_vendor: str | None = None
    # Why the same order might give other bytes.
    caveats: tuple[str, ...] = ()
    missing_submodules: tuple[str, ...] = ()


@dataclass(frozen=True)
class Built:
    file: str
    sha256: str
    source_sha256: str
    compilers_started: int
    cached: bool = False


def build(order: Order, place: Place, cache: Cache, progress: Progress, out: Path) -> Built:
    """Leaves the wheel and build.log in `out`."""
    if order.missing_submodules:
        raise BadInput(
            f"these submodules are not checked out: {', '.join(order.missing_submodules)}. {submodules.CURE}. "
            "If the build does not need one, say so with `git config submodule.NAME.update none`."
        )
    asked = [dict(order.env), order.network]
    setting = digest.of_value([place.facts.key, place.facts.runtime, *asked, programs_sha256(), __version__])
    name = digest.of_value([str(order.source.root), order.target, place.facts.runtime])[:16]
    with cache.lock(f"tree-{name}"):
        if built := _from_cache(_shelf(cache, setting, order.source.sha256), out):
            return built
        if place.facts.lacks:
            raise InfrastructureError(
                f"the build needs {', '.join(place.facts.lacks)}, which this machine lacks. "
                "Install it, set KILN_PYTHON to another Python, or use `--runtime env`."
            )
        if order.gpu_vendor and not has_driver(order.gpu_vendor):
            raise diagnose.NoBuildGpu("the build needs a GPU, and this machine has no driver for one")
        builder = _Builder(order, place, cache, progress, Tree(cache.area("trees") / name), setting, out)
        with progress.step("build", "compiling"):
            last = builder.tree.take_last_build()
            built = builder.repackage(last) or builder.compile(last)
        shelf = _shelf(cache, setting, built.source_sha256)
        shelf.mkdir(exist_ok=True)
        for file in (built.file, "build.log"):
            shutil.copyfile(out / file, shelf / file)
        write_json(shelf / "built.json", dataclasses.asdict(built))
        return built


def _shelf(cache: Cache, setting: str, source_sha256: str) -> Path:
    return cache.area("wheels") / digest.of_value([setting, source_sha256])[:32]


def _from_cache(shelf: Path, out: Path) -> Built | None:
    try:
        built = Built(**recall(shelf / "built.json"))
        for file in (built.file, "build.log"):
            shutil.copyfile(shelf / file, out / file)
    except (TypeError, FileNotFoundError):
        return None
    intact = digest.of_file(out / built.file) == built.sha256
    return dataclasses.replace(built, cached=True, compilers_started=0) if intact else None


@dataclass(frozen=True)
class _Builder:
    order: Order
    place: Place
    cache: Cache
    progress: Progress
    tree: Tree
    setting: str
    out: Path

    def repackage(self, last: LastBuild | None) -> Built | None:
        """After an edit to Python files alone, let the back end reuse what it compiled. It may start no compiler."""
        changed = last and python_only_changes(last, self.setting, self.order.source, self.order.tests)
        if not last or not changed or self.tree.has_generated_sources():
            return None
        if built := self._patch(last, changed):
            return built
        source = self.tree.update(self.order.source, changed)
        if self._run({"KILN_NO_COMPILE": "1"}) != 0 or self._compilers_started():
            return None
        wheel, now = self._result(source)
        if now.metadata != last.metadata or self.tree.has_generated_sources():
            return None
        read = sorted({*last.read_by_build, *now.read_by_build})
        return self._deliver(wheel, source, dataclasses.replace(now, read_by_build=read))

    def _patch(self, last: LastBuild, changed: list[str]) -> Built | None:
        old = FileSet(self.tree.folder / "src", last.entries)
        wheel = next((self.tree.folder / "dist").glob("*.whl"), None)
        content = wheel and patched(wheel, old, self.order.source, changed, self.place.facts.python)
        if not wheel or not content:
            return None
        source = self.tree.update(self.order.source, changed)
        if source.entries != self.order.source.entries:
            # A file was edited again just now.
            return None
        wheel.parent.mkdir()
        wheel.write_bytes(content)
        (self.out / "build.log").write_text(f"kiln: the last wheel, with the edits to {', '.join(changed)}\n")
        return self._deliver(wheel, source, dataclasses.replace(last, entries=source.entries))

    def compile(self, last: LastBuild | None) -> Built:
        same_compilers = last is not None and last.cmake_setting == self._cmake_setting(self.order.source)
        source = self.tree.reset(self.order.source, keep_compilers=same_compilers)
        require_room({self.tree.folder: _ROOM_TO_COMPILE}, "the build")
        if status := self._run({}):
            # Nothing in it will be trusted, and it may be what filled the disk.
            remove(self.tree.folder)
            raise diagnose.explain(self.out / "build.log", status)
        wheel, now = self._result(source)
        return self._deliver(wheel, source, now)

    def _run(self, more_env: dict[str, str]) -> int:
        order, work = self.order, self.tree.folder
        declared = requirements.read(work / "src")
        settings = {"backend": declared.backend, "backend_path": declared.backend_path, "archs": order.archs}
        write_json(work / "build.json", settings | {"builds": order.builds_at_once, "one_core": order.one_core})
        env = FIXED_VARIABLES | _CCACHE | {"CCACHE_COMPILERCHECK": f"string:{self.place.facts.toolchain_key}"}
        # ccache does not notice a new header that hides one it has seen.
        env["CCACHE_NAMESPACE"] = digest.of_value([n for n in order.source.entries if not n.endswith((".py", ".md"))])
        if order.network:
            del env["PIP_NO_INDEX"]
            env |= {name: value for name, value in os.environ.items() if name.lower() in _PROXIES}
        with (self.out / "build.log").open("w", encoding="utf-8", buffering=1) as log:

            def on_line(line: str) -> None:
                print(line, file=log)
                self.progress.status(line)

            env = {**env, **order.env, **more_env}
            job = Job(
                ("inside/build_wheel.py",),
                work,
                env,
                network=order.network,
                gpu_vendor=order.gpu_vendor,
                compiler_cache=self.cache.area("ccache/kiln-objects"),
                on_line=on_line,
            )
            return self.place.run(job).status

    def _cmake_setting(self, source: FileSet) -> str:
        return cmake_setting(self.place.facts.toolchain_key + programs_sha256(), self.order.env, source)

    def _compilers_started(self) -> int:
        record = self.tree.folder / "compiles.txt"
        return len(record.read_text().splitlines()) if record.exists() else 0

    def _result(self, source: FileSet) -> tuple[Path, LastBuild]:
        try:
            result = json.loads((self.tree.folder / "built.json").read_text())
        except FileNotFoundError:
            # setup.py can exit with 0 before anything is built.
            raise diagnose.explain(self.out / "build.log", 0) from None
        wheel = self.tree.folder / "dist" / Path(result["wheel"]).name
        return wheel, LastBuild.of(self.setting, self._cmake_setting(source), source, wheel, result["read_by_build"])

    def _deliver(self, wheel: Path, source: FileSet, state: LastBuild) -> Built:
        shutil.copyfile(wheel, self.out / wheel.name)
        self.tree.remember(state)
        return Built(wheel.name, digest.of_file(wheel), source.sha256, self._compilers_started())
