"""Times `kiln build TARGET` beside a Dockerfile with the same pins plus `pip install` in its container.

Both start from downloaded packages. The Dockerfile is also given its toolchain for free, as if a vendor's base were
already pulled. Work is done on a copy of the checkout, in an empty cache; no image may hold the lock's layers yet.
"""

import argparse
import ast
import contextlib
import dataclasses
import functools
import http.server
import json
import os
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from rich.console import Console
from rich.table import Table

from kernelkiln import matrix as matrices
from kernelkiln.cache import Cache
from kernelkiln.engine.client import Engine
from kernelkiln.image import layers
from kernelkiln.image.assemble import LAYERS_LABEL
from kernelkiln.image.layout import Layout
from kernelkiln.image.stage import Stager
from kernelkiln.lock import download
from kernelkiln.lock.model import LockedImage, fresh
from kernelkiln.matrix.variables import target_variables
from kernelkiln.progress import Progress
from kernelkiln.project.files import source_files
from kernelkiln.runtime import docker as docker_runtime

DOCKERFILE = """\
FROM {base}
COPY requirements.txt /tmp/
RUN python -m pip install --no-cache-dir --no-deps --require-hashes \\
    --no-index --find-links {wheels} -r /tmp/requirements.txt
"""
PEER = "kiln-benchmark-peer"


def run(*command: str | Path, env: dict[str, str] | None = None) -> str:
    result = subprocess.run(command, env=os.environ | (env or {}), capture_output=True, text=True)
    if result.returncode != 0:
        sys.exit(f"{' '.join(map(str, command))}\n{result.stdout}{result.stderr}")
    return result.stdout


def timed(action: Callable[[], object]) -> float:
    # Neither side may pay for writing out what the other left in memory.
    os.sync()
    started = time.perf_counter()
    action()
    return time.perf_counter() - started


@contextlib.contextmanager
def serving(folder: Path) -> Iterator[str]:
    class Quiet(http.server.SimpleHTTPRequestHandler):
        def log_message(self, format: str, *args: object) -> None:
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(Quiet, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/"
        server.shutdown()


class Race:
    def __init__(self, file: Path, target: str, work: Path, wheels_url: str) -> None:
        self.file, self.target, self.work, self.wheels_url = file, target, work, wheels_url
        self.cache = Cache(work / "cache")
        self.cache.root.mkdir()
        (self.cache.root / "downloads").symlink_to(Cache.default().area("downloads"))
        self.images = [PEER]
        self.peak_mb = 0.0
        first = Stager(Layout(self.image), None, self.cache).key(layers.plan(self.image.lock)[0])
        for image in Engine.connect().own_images():
            if image["Config"]["Labels"].get(LAYERS_LABEL, "").startswith(first):
                sys.exit(f"{image['RepoTags']} would give kiln a head start. Remove it first.")
        toolchain = self.image.lock.model_copy(update={"packages": tuple(self.image.lock.conda)})
        bare = dataclasses.replace(self.image, name="benchmark-base", lock=toolchain)
        self.base = docker_runtime.prepare(bare, Cache.default(), Progress("peer's base")).ref
        self.images.append(self.base)

    @property
    def matrix(self) -> matrices.Matrix:
        return matrices.load(self.file)

    @property
    def image(self) -> LockedImage:
        return fresh(self.matrix, self.matrix.targets[self.target].image)

    def command(self, *arguments: str) -> list[str]:
        return [sys.executable, "-m", "kernelkiln", *arguments, "-f", str(self.file)]

    def warm_downloads(self) -> None:
        image = self.image
        download.fetch(image.lock.packages, image.spec, self.cache, Progress("downloads"))
        for package in image.lock.wheels:
            with contextlib.suppress(FileExistsError):
                (self.work / "wheels" / package.file).symlink_to(download.path_of(self.cache, package))
        pins = [f"{each.name}=={each.version} --hash=sha256:{each.sha256}\n" for each in image.lock.wheels]
        (self.work / "peer/requirements.txt").write_text("".join(pins))
        (self.work / "peer/Dockerfile").write_text(DOCKERFILE.format(base=self.base, wheels=self.wheels_url))

    def kiln(self) -> None:
        env = os.environ | {"KILN_CACHE": str(self.cache.root)}
        process = subprocess.Popen(self.command("build", self.target, "--runtime=docker"), env=env, stdout=sys.stderr)
        _, status, usage = os.wait4(process.pid, 0)
        if status != 0:
            sys.exit("kiln failed")
        self.peak_mb = max(self.peak_mb, usage.ru_maxrss * 1024 / 1e6)

    def peer(self, variables: dict[str, str], project: Path) -> None:
        run("docker", "build", "--network=host", "-t", PEER, self.work / "peer", env={"DOCKER_BUILDKIT": "0"})
        install = "cp -r /project /tmp/src && python -m pip install --no-deps --no-build-isolation /tmp/src"
        flags = [f"--env={name}={value}" for name, value in variables.items()]
        run(
            "docker",
            "run",
            "--rm",
            "--network=none",
            f"--volume={project}:/project:ro",
            *flags,
            PEER,
            "sh",
            "-c",
            install,
        )

    def row(self, change: str) -> dict[str, object]:
        self.warm_downloads()
        variables = Layout(self.image).variables() | target_variables(self.matrix.targets[self.target])
        project = self.matrix.project_dir
        ours, theirs = timed(self.kiln), timed(lambda: self.peer(variables, project))
        receipt = json.loads((self.matrix.out_dir / self.target / "receipt.json").read_text())
        self.images += [receipt["image"]["ref"], run("docker", "images", "-q", PEER).strip()]
        compilers = receipt["build"]["compilers_started"]
        row = {"change": change, "kiln_s": ours, "peer_s": theirs, "ratio": theirs / ours, "compilers": compilers}
        print(row, receipt["seconds"], file=sys.stderr)
        return row


def append(file: Path, text: str) -> None:
    file.write_text(file.read_text() + text)


def edit_last_function(file: Path) -> None:
    text = file.read_text()
    last = [node for node in ast.parse(text).body if isinstance(node, ast.FunctionDef)][-1].body[-1]
    lines = text.splitlines(keepends=True)
    lines.insert(last.lineno - 1, f"{' ' * last.col_offset}edited = True\n")
    file.write_text("".join(lines))


def rows(race: Race, options: argparse.Namespace) -> Iterator[dict[str, object]]:
    root = race.matrix.root
    yield race.row("no image yet")
    yield race.row("nothing")
    edit_last_function(root / options.py)
    yield race.row("one .py file edited, inside a function")
    append(root / options.py, "\nADDED = 2\n\ndef added_function() -> int:\n    return ADDED\n")
    yield race.row("one .py file edited: a new function and constant")
    append(root / options.py, "\nassert added_function() == 2\n")
    yield race.row("one .py file edited, in code that its import runs")
    append(root / options.test, "\nEDITED = True\n")
    yield race.row("one test edited")
    append(root / options.cu, "\nvoid added_by_the_benchmark() {}\n")
    yield race.row("one .cu file edited")
    name = race.matrix.targets[race.target].image
    described = json.loads(run(*race.command("validate", "--json")))
    for entry in described["targets"].values():
        del entry["variables"]
    described["images"][name]["pip"].append(options.pin)
    race.file.write_text(json.dumps(described))
    run(*race.command("lock", name))
    yield race.row("one small pin changed")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("target", nargs="?", default="cuda-sm90")
    parser.add_argument("-f", "--file", type=Path, default=Path("matrix.yaml"))
    parser.add_argument("--py", default="kernels/src/kiln_ops/dispatch.py")
    parser.add_argument("--test", default="tests/kernels/test_dispatch.py")
    parser.add_argument("--cu", default="kernels/csrc/native/logits_grad.cu")
    parser.add_argument("--pin", default="iniconfig==2.1.0")
    parser.add_argument("--json", type=Path)
    options = parser.parse_args()
    root = options.file.resolve().parent
    with tempfile.TemporaryDirectory(dir=Cache.default().root) as name:
        work = Path(name)
        source_files(root, [root / "out"]).copy_to(work / "checkout")
        for folder in ("wheels", "peer"):
            (work / folder).mkdir()
        with serving(work / "wheels") as url:
            race = Race(work / "checkout" / options.file.name, options.target, work, url)
            try:
                results = list(rows(race, options))
            finally:
                subprocess.run(["docker", "rmi", *dict.fromkeys(race.images)], capture_output=True)
    table = Table("change", "kiln, s", "Dockerfile and pip, s", "ratio", "compilers started")
    for row in results:
        table.add_row(
            str(row["change"]), *(f"{row[key]:.1f}" for key in ("kiln_s", "peer_s", "ratio")), str(row["compilers"])
        )
    Console().print(table, f"kiln's peak memory: {race.peak_mb:.0f} MB; cores: {len(os.sched_getaffinity(0))}")
    if options.json:
        options.json.write_text(json.dumps({"rows": results, "peak_mb": race.peak_mb}, indent=2))


if __name__ == "__main__":
    main()
