"""A process that imports torch while the compiler runs, so that the new wheel's import need not wait for it."""

import contextlib
import dataclasses
import logging
import shutil
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from kernelkiln.core import guest_files
from kernelkiln.core.cache import Cache, recall, write_json
from kernelkiln.core.errors import InfrastructureError
from kernelkiln.core.job import Job, Outcome, builder_script
from kernelkiln.core.threads import Workers
from kernelkiln.guest import BUNDLED_NAME
from kernelkiln.guest.builder.job_files import BUNDLE_ARGUMENTS, KEEP_WAITING
from kernelkiln.guest.gpu.registry import NO_GPU
from kernelkiln.runtime import Runtime, RuntimeFacts

log = logging.getLogger(__name__)


class _WaitingProcess:
    """A process that has imported torch and waits to run one bundle."""

    def __init__(self, runtime: Runtime, env: Mapping[str, str], cache: Cache) -> None:
        with contextlib.ExitStack() as cleanup:
            self._work = cleanup.enter_context(cache.scratch())
            cleanup_later = cleanup.enter_context(contextlib.ExitStack())
            pool = cleanup.enter_context(Workers(1))
            # The process exits when this file is removed. Unlike writing a file, that also works on a full disk.
            (self._work / KEEP_WAITING).touch()
            cleanup.callback((self._work / KEEP_WAITING).unlink, missing_ok=True)
            for name, file in guest_files.for_bundle().items():
                (self._work / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(file, self._work / name)
            job = Job(
                (builder_script("await_bundle"), f"{BUNDLED_NAME}.runner.main"),
                self._work,
                {**env, **NO_GPU},
                tidy_later=cleanup_later,
            )
            self._running = pool.submit(runtime.run, job)
            self.close = cleanup.pop_all().close

    @property
    def is_waiting(self) -> bool:
        return not self._running.done()

    def run_bundle(self, job: Job) -> Outcome | None:
        shutil.copyfile(job.work / job.arguments[0], self._work / job.arguments[0])
        write_json(self._work / BUNDLE_ARGUMENTS, job.arguments)
        with contextlib.suppress(InfrastructureError):
            outcome = self._running.result()
            # The runner calls an import failed only after a try in a fresh process.
            if (recall(self._work / "results/receipt.json") or {}).get("verdict") in ("built", "failed"):
                (self._work / "results").rename(job.work / "results")
                return outcome
        log.debug("the warm importer gave no verdict, so the import runs in a new process")
        return None


class WarmImporter:
    """Keeps at most one waiting process for a target. It can be kept from one run to the next."""

    def __init__(self) -> None:
        self._arguments: tuple[Runtime, Mapping[str, str], Cache] | None = None
        self._process: _WaitingProcess | None = None

    def configure(self, runtime: Runtime, env: Mapping[str, str], cache: Cache) -> None:
        if self._arguments and (self._arguments[0].facts, self._arguments[1]) != (runtime.facts, env):
            self.close()
        self._arguments = runtime, env, cache

    def start(self) -> None:
        if self._arguments and not (self._process and self._process.is_waiting):
            self.close()
            self._process = _WaitingProcess(*self._arguments)

    def run_bundle(self, job: Job) -> Outcome | None:
        return self._process.run_bundle(job) if self._process and self._process.is_waiting else None

    def close(self) -> None:
        process, self._process = self._process, None
        if process:
            process.close()


@dataclass
class WarmRuntime:
    """A runtime that starts the importer when a build begins, and gives it the first bundle to run."""

    runtime: Runtime
    importer: WarmImporter
    cleanup_later: contextlib.ExitStack

    @property
    def facts(self) -> RuntimeFacts:
        return self.runtime.facts

    def shell(self, folder: Path, command: Sequence[str], env: Mapping[str, str], gpu_vendor: str | None) -> int:
        return self.runtime.shell(folder, command, env, gpu_vendor)

    def run(self, job: Job) -> Outcome:
        job = dataclasses.replace(job, tidy_later=self.cleanup_later)
        if not job.arguments[0].endswith(".pyz"):
            self.importer.start()
            return self.runtime.run(job)
        return self.importer.run_bundle(job) or self.runtime.run(job)


@contextlib.contextmanager
def with_warm_import(
    runtime: Runtime, env: Mapping[str, str], cache: Cache, kept: WarmImporter | None = None
) -> Iterator[WarmRuntime]:
    """Wrap the runtime so that torch is imported during a build. An importer that is `kept` outlives this block."""
    with contextlib.ExitStack() as cleanup:
        importer = kept or cleanup.enter_context(contextlib.closing(WarmImporter()))
        importer.configure(runtime, env, cache)
        yield WarmRuntime(runtime, importer, cleanup)
