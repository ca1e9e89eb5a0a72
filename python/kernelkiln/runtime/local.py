"""Running jobs as processes of this machine, in a private view of it where the kernel allows one."""

import functools
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from kernelkiln import inside
from kernelkiln import job as jobs
from kernelkiln.errors import BadInput
from kernelkiln.job import Job, Outcome
from kernelkiln.runtime.place import Facts

# Of the caller's variables, only those that find the GPU and its driver go in.
_GPU_VARIABLES = ("CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER", "HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES")
NO_SANDBOX = "this machine allows no namespaces, so the build had the network and a path inside the cache"


def inherited(*names: str) -> dict[str, str]:
    return {name: os.environ[name] for name in (*_GPU_VARIABLES, "LD_LIBRARY_PATH", *names) if name in os.environ}


@functools.cache
def can_sandbox() -> bool:
    if os.environ.get("KILN_SANDBOX") == "0":
        return False
    with tempfile.TemporaryDirectory() as root:
        command = _sandboxed(["/bin/sh", "-c", ":"], Path(root), {}, "/", network=False)
        return subprocess.run(command, capture_output=True).returncode == 0


def _sandboxed(command: Sequence[str], root: Path, mounts: Mapping[str, Path], cwd: str, *, network: bool) -> list[str]:
    settings = {"root": str(root), "mounts": {name: str(folder) for name, folder in mounts.items()}}
    script = str(Path(inside.__file__).with_name("sandbox.py"))
    return [
        sys.executable,
        "-I",
        "-S",
        script,
        json.dumps(settings | {"cwd": cwd, "network": network}),
        *command,
    ]


@dataclass(frozen=True)
class LocalPlace:
    facts: Facts
    python: str
    env: Mapping[str, str]
    # An empty folder to build the view on, or None if there can be no view.
    sandbox_root: Path | None
    # Folders that must appear under /kiln.
    mounts: Mapping[str, Path]

    def run(self, job: Job) -> Outcome:
        job.stage()
        command = job.command(self.python)
        work, compiler_cache = str(job.work), str(job.compiler_cache)
        if self.sandbox_root and (self.mounts or not job.network):
            mounts = {
                **self.mounts,
                "work": job.work,
                **({"ccache": job.compiler_cache} if job.compiler_cache else {}),
            }
            command = _sandboxed(command, self.sandbox_root, mounts, jobs.WORK, network=job.network)
            work, compiler_cache = jobs.WORK, jobs.COMPILER_CACHE
        env = {"HOME": f"{work}/home", "USER": "kiln", **self.env, **job.env}
        env |= {"CCACHE_DIR": compiler_cache} if job.compiler_cache else {}
        pipe = subprocess.PIPE
        # Leaving this block closes stdin, which ends the job if it still runs.
        with subprocess.Popen(
            command,
            cwd=job.work,
            env=env,
            stdin=pipe,
            stdout=pipe,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        ) as process:
            assert process.stdout
            output = process.stdout.fileno()
            return jobs.follow(job, output, lambda: os.read(output, 65536))

    def shell(self, folder: Path, command: Sequence[str], env: Mapping[str, str], gpu_vendor: str | None) -> int:
        if self.sandbox_root and self.mounts:
            command = _sandboxed(command, self.sandbox_root, self.mounts, str(folder), network=True)
        try:
            return subprocess.call(command, cwd=folder, env={**inherited("HOME", "USER", "TERM"), **self.env, **env})
        except FileNotFoundError:
            raise BadInput(f"there is no program '{command[0]}' in this runtime.") from None
