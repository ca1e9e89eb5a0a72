"""A process that imports torch while the compiler runs, so that the new wheel's import need not wait for it."""

import contextlib
import shutil
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from kernelkiln.cache import Cache, recall, write_json
from kernelkiln.errors import InfrastructureError
from kernelkiln.job import Job, Outcome
from kernelkiln.runner import import_trace
from kernelkiln.runner.workspace import NO_GPU
from kernelkiln.runtime import Facts, Place


@dataclass
class Standby:
    """A place that wakes the process with the first job that it runs, and hands it the first bundle."""

    place: Place
    env: Mapping[str, str]
    cache: Cache
    cleanup: contextlib.ExitStack
    trace: dict[str, Any] | None = None
    _waiting: tuple[Path, Future[Outcome]] | None = field(default=None, init=False)

    @property
    def facts(self) -> Facts:
        return self.place.facts

    def shell(self, folder: Path, command: Sequence[str], env: Mapping[str, str], gpu_vendor: str | None) -> int:
        return self.place.shell(folder, command, env, gpu_vendor)

    def run(self, job: Job) -> Outcome:
        if not job.arguments[0].endswith(".pyz"):
            self._waiting = self._waiting or self._start()
            return self.place.run(job)
        # Only success is taken from it. An import that fails is judged in a fresh process.
        outcome = self._hand_over(job) or self.place.run(job)
        self.trace = recall(job.work / "results" / import_trace.FILE)
        return outcome

    def _start(self) -> tuple[Path, Future[Outcome]]:
        work = self.cleanup.enter_context(self.cache.scratch())
        pool = self.cleanup.enter_context(ThreadPoolExecutor(1))
        # Unlike writing a file, this also works on a full disk.
        (work / "wanted").touch()
        self.cleanup.callback((work / "wanted").unlink, missing_ok=True)
        return work, pool.submit(self.place.run, Job(("inside/await_bundle.py",), work, {**self.env, **NO_GPU}))

    def _hand_over(self, job: Job) -> Outcome | None:
        if not self._waiting:
            return None
        work, running = self._waiting
        shutil.copyfile(job.work / job.arguments[0], work / job.arguments[0])
        write_json(work / "order.json", job.arguments)
        with contextlib.suppress(InfrastructureError):
            if running.result().status == 0:
                (work / "results").rename(job.work / "results")
                return running.result()
        return None


@contextlib.contextmanager
def standing_by(place: Place, env: Mapping[str, str], cache: Cache) -> Iterator[Standby]:
    with contextlib.ExitStack() as cleanup:
        yield Standby(place, env, cache, cleanup)
