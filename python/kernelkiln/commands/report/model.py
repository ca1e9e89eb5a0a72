"""Works out the content of a report, which all of its formats share."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from kernelkiln.commands.report.trends import Trend, trends
from kernelkiln.core.errors import BadInput
from kernelkiln.guest.formats.receipt import Receipt
from kernelkiln.guest.formats.results import Family, SuiteResult
from kernelkiln.guest.formats.verdict import EXIT_CODES
from kernelkiln.guest.judge.summary import launch_lines
from kernelkiln.pipeline.repeating import RunOptions, command_for_test, command_to_repeat
from kernelkiln.results import receipt as receipts

_LOG_BYTES, _LOG_LINES = 20_000, 60


def duration(seconds: float) -> str:
    return f"{seconds:.1f} s" if seconds < 120 else f"{seconds / 60:.1f} min"


@dataclass(frozen=True)
class Run:
    receipt: Receipt
    # The folder of the run's logs, if they were kept.
    folder: Path | None

    @property
    def ran_on(self) -> str:
        gpus = [gpu.get("name", "GPU") for gpu in self.receipt.gpus]
        hardware = ", ".join(f"{gpus.count(name)} x {name}" for name in dict.fromkeys(gpus)) or "CPU"
        return f"{hardware}, {self.receipt.runtime}{', with drift' if self.receipt.drift else ''}"

    @property
    def title(self) -> str:
        return f"{self.receipt.target} ({self.ran_on})"

    @property
    def facts(self) -> dict[str, str]:
        receipt = self.receipt
        drift = [
            f"{each.name} {each.found or 'absent'} for {each.locked}" for each in receipt.drift if each.name != "image"
        ]
        found = {
            "time": receipt.time,
            "commit": receipt.commit and receipt.commit.id[:12] + (", edited" if receipt.commit.edited else ""),
            "image": receipt.image.id and not receipt.drift and f"{receipt.image.name} {receipt.image.id[:19]}",
            "wheel": receipt.wheel.sha256 and f"{receipt.wheel.file} sha256:{receipt.wheel.sha256[:12]}",
            "code for": ", ".join(receipt.wheel.arch),
            "versions": ", ".join(f"{name} {version}" for name, version in receipt.versions.items()),
            "drift": ", ".join(drift[:8]) + (f", and {len(drift) - 8} more" if drift[8:] else ""),
            "stand-in": receipt.stand_in,
        }
        return {name: value for name, value in found.items() if value}

    @property
    def times(self) -> dict[str, float]:
        """Return the seconds of each step, with each suite and benchmark apart from the step that ran it."""
        receipt, steps = self.receipt, dict(self.receipt.seconds)
        parts = {f"suite {name}": suite.seconds for name, suite in receipt.suites.items() if suite.ran}
        parts |= {f"benchmark {name}": each.seconds for name, each in receipt.benchmarks.items()}
        rest = steps.pop("suites", 0) + steps.pop("benchmarks", 0) - sum(parts.values())
        return {**steps, **({"start-up": rest} if rest > 0 else {}), **parts}

    @property
    def slowest(self) -> list[tuple[str, float]]:
        tests = (entry for suite in self.receipt.suites.values() for entry in suite.slowest.items())
        return sorted(tests, key=lambda entry: -entry[1])[:5]

    @cached_property
    def launches(self) -> list[str]:
        return launch_lines(self.receipt)

    @property
    def kernels(self) -> list[Family]:
        """List the kernels, starting with those that were never launched."""
        families = self.receipt.coverage.families if self.receipt.coverage else []
        return sorted(families, key=lambda family: bool(family.launched))

    def cell(self, name: str) -> tuple[str, str]:
        """Return a suite's state (absent, idle, incomplete, bad or good) and its counts."""
        suite = None if self.receipt.command == "bench" else self.receipt.suites.get(name)
        if not suite or not suite.ran:
            return ("idle", "not run") if suite else ("absent", "")
        kinds = ("failed", "passed", "skipped", "xfailed", "xpassed", "deselected", "deferred")
        counts = ", ".join(f"{getattr(suite, kind)} {kind}" for kind in kinds if getattr(suite, kind)) or "no test"
        counts += f" on {suite.ranks} ranks" if suite.ranks > 1 else ""
        if not suite.problems and suite.launches and suite.launches.unproven:
            return "incomplete", f"{counts}, launches unproven"
        return ("bad", counts if suite.failed else f"not passed: {counts}") if suite.problems else ("good", counts)

    def log(self, name: str) -> str:
        file = self.folder / name if self.folder and "/" not in name else None
        if not file or file.is_symlink() or not file.is_file():
            return ""
        with file.open("rb") as stream:
            stream.seek(max(0, file.stat().st_size - _LOG_BYTES))
            return "\n".join(stream.read().decode(errors="replace").splitlines()[-_LOG_LINES:])


@dataclass(frozen=True)
class Problem:
    run: Run
    reason: str
    command: str
    # Each failed test, the reason why it failed, and the command that runs it alone.
    tests: list[tuple[str, str, str]]
    output: str


@dataclass(frozen=True)
class Listed:
    """Tests of one suite that are listed for the same reason."""

    where: str
    suite: str
    reason: str
    tests: list[str]


@dataclass(frozen=True)
class Report:
    runs: list[Run]
    problems: list[Problem]
    skips: list[Listed]
    # The tests that ran only in the baseline. This is None if there is no baseline.
    vanished: list[Listed] | None
    trends: list[Trend]

    @property
    def suites(self) -> list[str]:
        return list(dict.fromkeys(name for run in self.runs for name in run.receipt.suites))

    @property
    def remotes(self) -> list[str]:
        """Return a line for what each remote run used, and one for their sum."""
        remotes = [(run.title, run.receipt.remote) for run in self.runs if run.receipt.remote]
        lines = [f"{title}: {remote.line()}" for title, remote in remotes]
        used = [remote for _, remote in remotes if not remote.reused]
        if len(used) > 1:
            costs = [remote.cost for remote in used if remote.cost is not None]
            cost = f", ${sum(costs):.2f}{' where the price is known' * (len(costs) < len(used))}" if costs else ""
            lines.append(f"in all: {sum(remote.gpu_seconds for remote in used):.0f} GPU seconds{cost}")
        return lines

    @property
    def regressions(self) -> list[str]:
        return [line for trend in self.trends for line in trend.regressions]


def read(paths: Sequence[Path], baseline: Path | None, matrix: Path) -> Report:
    found = _read_all(paths)
    if not found:
        raise BadInput(f"there is no receipt in {', '.join(map(str, paths))}. Run `kiln check TARGET` first.")
    runs = _current(found)
    return Report(
        runs=runs,
        problems=[_problem(run, matrix) for run in runs if EXIT_CODES[run.receipt.verdict]],
        skips=[each for run in runs for each in _skips(run)],
        vanished=list(_vanished(runs, _current(_read_all([baseline])))) if baseline else None,
        trends=trends([run.receipt for run in found]),
    )


def _read_all(paths: Sequence[Path]) -> list[Run]:
    """Read each receipt once, oldest first. Of two copies, the one beside its logs is kept."""
    runs: dict[str, Run] = {}
    for file in receipts.files_in(paths):
        receipt, filed = receipts.read(file), file.absolute().parent.parent.name in (receipts.KEPT, receipts.MEASURED)
        if not filed or json.dumps(receipt.as_json()) not in runs:
            runs[json.dumps(receipt.as_json())] = Run(receipt, None if filed else file.parent)
    return sorted(runs.values(), key=lambda run: run.receipt.time or "")


def _current(found: Sequence[Run]) -> list[Run]:
    """Return each target's latest runs, and its kept runs of the same inputs on other hardware or runtimes."""
    shown: list[Run] = []
    for target in sorted({run.receipt.target for run in found}):
        own = [run for run in found if run.receipt.target == target]
        latest = [run for run in own if run.folder] or own[-1:]
        tested = [run for run in latest if run.receipt.command != "bench" and run.receipt.verdict != "built"]
        benched = [run for run in latest if run.receipt.command == "bench"][-1:]
        inputs, covered = [run.receipt.inputs for run in latest], {run.ran_on for run in tested}
        kept = {
            run.ran_on: run
            for run in own
            if not run.folder and run.receipt.command in ("check", "test") and run.receipt.inputs in inputs
        }
        shown += [*tested, *(run for ran_on, run in kept.items() if ran_on not in covered), *benched] or latest[-1:]
    return shown


def _problem(run: Run, matrix: Path) -> Problem:
    receipt = run.receipt
    options = RunOptions.of_receipt(matrix, receipt)
    failed = {name: suite for name, suite in receipt.suites.items() if suite.problems}
    tests = [
        (test, suite.reasons.get(test, ""), command_for_test(options, receipt, test))
        for suite in failed.values()
        for test, outcome in suite.tests.items()
        if outcome == "failed"
    ]
    logs = [f"suite-{name}.log" for name in failed]
    logs += [f"bench-{name}.log" for name, each in receipt.benchmarks.items() if each.problem]
    if not logs and receipt.verdict == "failed":
        logs = ["import.log" if receipt.wheel.file else "build.log"]
    output = "\n\n".join(filter(None, map(run.log, logs)))
    return Problem(run, receipt.reason or "", command_to_repeat(options, receipt), tests, output)


def _skips(run: Run) -> Iterator[Listed]:
    for name, suite in run.receipt.suites.items():
        for reason in suite.skips:
            tests = [
                test for test, why in suite.reasons.items() if why == reason and suite.tests.get(test) == "skipped"
            ]
            yield Listed(run.title, name, reason, tests)
        if suite.uncollected:
            yield Listed(run.title, name, "no test was collected from these files", suite.uncollected)


def _suites_that_ran(runs: Sequence[Run]) -> Mapping[tuple[str, str], SuiteResult]:
    whole = sorted((run.receipt for run in runs if not run.receipt.pytest_args), key=lambda each: each.time or "")
    return {(each.target, name): suite for each in whole for name, suite in each.suites.items() if suite.ran}


def _vanished(runs: Sequence[Run], baseline: Sequence[Run]) -> Iterator[Listed]:
    """Yield the tests that ran only in the baseline. A suite that is declared but did not run is skipped."""
    now, targets = _suites_that_ran(runs), {run.receipt.target for run in runs}
    declared = {(run.receipt.target, name) for run in runs for name in run.receipt.suites}
    for (target, name), before in _suites_that_ran(baseline).items():
        ran = [test for test, outcome in before.tests.items() if outcome != "deselected"]
        after = now.get((target, name))
        if after:
            fates = {
                "no longer collected": [test for test in ran if test not in after.tests],
                "now deselected": [test for test in ran if after.tests.get(test) == "deselected"],
            }
        elif (target, name) in declared:
            continue
        else:
            fates = {"the target no longer has this suite" if target in targets else "the target has no receipt": ran}
        yield from (Listed(target, name, reason, tests) for reason, tests in fates.items() if tests)
