"""One run of a bundle: load the wheel, run the CPU suites, find the GPU, run the rest."""

from __future__ import annotations

import contextlib
import dataclasses
import json
import re
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from . import benchmark, fit, gpus, load, narrowing
from .judge import SuiteResult, judge
from .plan import Drift, GpuNeed, Plan
from .verdict import Stop, Verdict
from .workspace import NO_GPU, PACKAGE, Workspace

Goal = Literal["load", "check", "test", "bench"]

_USAGE_ERROR = 4
_BAD_ARGUMENT = re.compile(rb"error: (unrecognized )?argument|file or directory not found|Wrong expression")


class BadArguments(Exception):
    pass


@dataclass(frozen=True)
class Request:
    goal: Goal
    where: load.Where
    out: Path
    pytest_args: Sequence[str]


class Session:
    def __init__(self, plan: Plan, request: Request) -> None:
        self.plan, self.request = plan, request
        self.suites = {name: SuiteResult(gpu=suite.gpu) for name, suite in plan.suites.items()}
        self.benchmarks: dict[str, benchmark.BenchmarkResult] = {}
        self.gpus: list[gpus.Gpu] = []
        self.loaded: dict[str, Any] = {}

    def run(self, workspace: Workspace) -> Verdict:
        """Raises Stop for any verdict that is not green."""
        plan, request = self.plan, self.request
        load.check_requirements(plan, request.where)
        stub = load.driver_stub(plan, workspace)
        torch = load.import_modules(plan, workspace, stub, request.where, request.out / "import.log")
        self.loaded = {"modules": plan.modules, "torch": torch, "cuda_stub": bool(stub)}
        if request.goal == "load":
            return "built"
        if request.goal == "bench":
            self._run_benchmarks(workspace, self._acquire(plan.gpu, workspace) if plan.gpu else {**NO_GPU, **stub})
            return "measured"
        self._run_suites(workspace, {**NO_GPU, **stub}, gpu=False)
        if request.goal == "test" and plan.gpu:
            self._run_suites(workspace, self._acquire(plan.gpu, workspace), gpu=True)
        if not request.pytest_args:
            return "passed" if request.goal == "test" else "checked"
        if not any(result.passed for result in self.suites.values()):
            raise Stop("failed", "no test passed with these pytest arguments")
        return "partial"

    def receipt(self, verdict: Verdict, reason: str | None) -> dict[str, Any]:
        built = self.plan.receipt
        return {
            **built,
            "command": "build" if self.request.goal == "load" else self.request.goal,
            "verdict": verdict,
            "reason": reason,
            "time": time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime()),
            "runtime": "host",
            "pytest_args": list(self.request.pytest_args),
            "load": self.loaded or None,
            "gpus": self.gpus,
            "drift": [*built["drift"], *map(dataclasses.asdict, self._drift())],
            "suites": {name: dataclasses.asdict(result) for name, result in self.suites.items()},
            "benchmarks": {name: dataclasses.asdict(result) for name, result in self.benchmarks.items()},
            "versions": fit.versions(self.plan.requirements),
        }

    def _acquire(self, need: GpuNeed, workspace: Workspace) -> dict[str, str]:
        self.gpus, env = gpus.acquire(need, workspace, "torch" in self.plan.locked, self.request.out / "probe.log")
        return env

    def _run_benchmarks(self, workspace: Workspace, env: Mapping[str, str]) -> None:
        for name, planned in self.plan.benchmarks.items():
            print(f"benchmark {name}", flush=True)
            self.benchmarks[name] = benchmark.run(name, planned, workspace, env, self.request.out)
        if problems := [f"benchmark {name}: {each.problem}" for name, each in self.benchmarks.items() if each.problem]:
            raise Stop("failed", "\n".join(problems))

    def _drift(self) -> list[Drift]:
        if self.request.where == "locked":
            return []
        # Equal versions do not make this machine the image.
        image = Drift("image", self.plan.receipt["image"]["id"] or f"lock {self.plan.receipt['lock']['sha256']}", None)
        found = [image, *fit.drift(self.plan.python, self.plan.locked)]
        return [each for each in found if dataclasses.asdict(each) not in self.plan.receipt["drift"]]

    def _run_suites(self, workspace: Workspace, env: Mapping[str, str], *, gpu: bool) -> None:
        named, others = narrowing.split(self.request.pytest_args, workspace.tests)
        for name, suite in self.plan.suites.items():
            if suite.gpu == gpu and (paths := narrowing.within(suite.paths, named)):
                print(f"suite {name}", flush=True)
                self.suites[name] = self._run_suite(name, paths, others, workspace, {**suite.env, **env})
        problems = [f"suite {name}: {problem}" for name, result in self.suites.items() for problem in result.problems]
        if problems:
            raise Stop("failed", "\n".join(problems))

    def _run_suite(
        self, name: str, paths: Sequence[str], more: Sequence[str], workspace: Workspace, env: Mapping[str, str]
    ) -> SuiteResult:
        suite, out = self.plan.suites[name], self.request.out
        file = workspace.folder / f"{name}.jsonl"
        arguments = ["-m", "pytest", "-p", f"{PACKAGE}.plugin", "-q", *(f"./{path}" for path in paths)]
        arguments += [*suite.args, *more, f"--kiln-records={file}", "--rootdir=."]
        arguments += [f"--junitxml={out / f'junit-{name}.xml'}", f"--basetemp={workspace.folder / 'tmp'}"]
        started = time.monotonic()
        status = workspace.run(arguments, env, out / f"suite-{name}.log", suite.timeout, echo=True)
        if more and status == _USAGE_ERROR and _BAD_ARGUMENT.search((out / f"suite-{name}.log").read_bytes()):
            raise BadArguments(f"pytest does not take these arguments: {' '.join(more)}")
        records = []
        for line in file.read_bytes().splitlines() if file.exists() else ():
            # A crash can cut the last line short.
            with contextlib.suppress(ValueError):
                records.append(json.loads(line))
        result = judge(suite, records, status, narrowed=bool(self.request.pytest_args))
        return dataclasses.replace(result, seconds=round(time.monotonic() - started, 2))
