"""Spells the shortest command that repeats a failure, both for the run itself and for `kiln report`."""

import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from kernelkiln.guest.formats.receipt import Receipt
from kernelkiln.guest.runner import narrowing
from kernelkiln.pipeline.request import Request

_MOST_TESTS = 5


@dataclass(frozen=True)
class RunOptions:
    """The options that a run was given, as far as they are known."""

    matrix_file: Path
    runtime: str | None
    on: str | None
    pytest_args: Sequence[str]
    bundle: Path | None = None
    with_deps: bool = False

    @classmethod
    def of_request(cls, matrix_file: Path, request: Request) -> "RunOptions":
        # A bundle that goes to a remote uses no runtime here.
        runtime = None if request.given_bundle and request.on is not None else request.runtime
        return cls(matrix_file, runtime, request.on, request.pytest_args, request.given_bundle, request.with_deps)

    @classmethod
    def of_receipt(cls, matrix_file: Path, receipt: Receipt) -> "RunOptions":
        """Return the options that a receipt records. Those do not include `--bundle` and `--with-deps`."""
        remote = (receipt.remote.name or receipt.remote.url) if receipt.remote else None
        # For a remote run, the receipt's runtime is the remote's.
        return cls(matrix_file, None if remote else receipt.runtime, remote, receipt.pytest_args)


def command_to_repeat(options: RunOptions, receipt: Receipt) -> str:
    """Return a line for a shell, which leaves out the steps and the tests that did not fail."""
    suites = [suite for suite in receipt.suites.values() if suite.problems]
    tests = [test for suite in suites for test, outcome in suite.tests.items() if outcome == "failed"]
    tests = list(dict.fromkeys(tests))
    # A suite that broke another rule, such as `min-passed`, must run as it did.
    narrowed = _selecting_by_path(options, tests) if 0 < len(tests) <= _MOST_TESTS else None
    return _command(options, receipt, narrowed or options.pytest_args)


def command_for_test(options: RunOptions, receipt: Receipt, test: str) -> str:
    """Return a line for a shell, which runs one of the failed tests."""
    arguments = _selecting_by_path(options, [test]) or [*options.pytest_args, *_selecting_by_name(test)]
    return _command(options, receipt, arguments)


def _command(options: RunOptions, receipt: Receipt, pytest_args: Sequence[str]) -> str:
    suites_ran = any(suite.ran for suite in receipt.suites.values())
    was_built = options.bundle or receipt.load or receipt.remote or receipt.gpus or suites_ran
    # A run with another verdict may have stopped for a reason that a build alone would never meet.
    command = "build" if receipt.verdict == "failed" and not was_built else receipt.command
    words = ["kiln", command, receipt.target]
    words += [] if options.matrix_file == Path("matrix.yaml") else ["-f", str(options.matrix_file)]
    words += ["--runtime", options.runtime] if options.runtime else []
    if command in ("test", "bench"):
        words += ["--bundle", str(options.bundle)] if options.bundle else []
        words += [] if options.on is None else ["--on", options.on]
        words += ["--with-deps"] if options.with_deps else []
    if command in ("check", "test") and pytest_args:
        words += ["--", *pytest_args]
    return " ".join(map(_quoted, words))


def _selecting_by_path(options: RunOptions, tests: list[str]) -> list[str] | None:
    """Return the run's pytest arguments with these tests as its paths, or None if the checkout lacks their files."""
    root = options.matrix_file.parent
    if narrowing.split(tests, root)[0] != tests or any(test.startswith("-") for test in tests):
        return None
    return [*tests, *narrowing.split(options.pytest_args, root)[1]]


def _selecting_by_name(test: str) -> list[str]:
    """Return pytest's `-k` for one test. Where that cannot spell the test's parameters, its siblings run too."""
    path, bracket, parameters = test.partition("[")
    if "::" not in path:
        return []
    name = path.rpartition("::")[2]
    usable = [each for each in (name + bracket + parameters, name) if re.fullmatch(r"\w[\w:+.\[\]/-]*", each)]
    return ["-k", usable[0]] if usable else []


def _quoted(word: str) -> str:
    """Quote a word for a shell. A control character is written as an escape, so that it cannot steer the terminal."""
    if word.isprintable():
        return shlex.quote(word)
    try:
        data = word.encode(errors="surrogateescape")
    except UnicodeEncodeError:
        # A receipt from elsewhere can hold half of a surrogate pair, which stands for no bytes.
        data = word.encode(errors="replace")
    return (
        "$'"
        + "".join(chr(byte) if 32 <= byte < 127 and chr(byte) not in "'\\" else f"\\x{byte:02x}" for byte in data)
        + "'"
    )
