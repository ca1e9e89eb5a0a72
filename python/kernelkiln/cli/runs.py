"""Commands that take targets to a verdict."""

import os
from pathlib import Path
from typing import Annotated

import typer

from kernelkiln import targets as running
from kernelkiln.cache import Cache
from kernelkiln.cli.app import FileOption, JobsOption, Runtime, RuntimeOption, Targets, app, choose, load
from kernelkiln.errors import BadInput
from kernelkiln.pipeline import Command, Request
from kernelkiln.progress import say
from kernelkiln.receipt import Receipt
from kernelkiln.runner.summary import summary


@app.command()
def build(
    context: typer.Context,
    targets: Targets,
    file: FileOption = None,
    runtime: RuntimeOption = None,
    jobs: JobsOption = 1,
) -> None:
    """Make the image, compile the wheel and audit it."""
    _run(context, "build", targets, file, runtime, jobs)


@app.command()
def check(
    context: typer.Context,
    targets: Targets,
    file: FileOption = None,
    runtime: RuntimeOption = None,
    jobs: JobsOption = 1,
) -> None:
    """Build, then run every suite that needs no GPU. Arguments after `--` go to pytest."""
    _run(context, "check", targets, file, runtime, jobs)


@app.command()
def test(
    context: typer.Context,
    targets: Targets,
    file: FileOption = None,
    runtime: RuntimeOption = None,
    jobs: JobsOption = 1,
    bundle: Annotated[Path | None, typer.Option(help="Build nothing, and test this file.")] = None,
) -> None:
    """Check, then run the GPU suites. Arguments after `--` go to pytest."""
    _run(context, "test", targets, file, runtime, jobs, bundle)


@app.command()
def bench(
    context: typer.Context,
    targets: Targets,
    file: FileOption = None,
    runtime: RuntimeOption = None,
    bundle: Annotated[Path | None, typer.Option(help="Build nothing, and run this file's benchmarks.")] = None,
) -> None:
    """Build, then run the benchmarks on the declared GPU and store their figures for `kiln report`."""
    _run(context, "bench", targets, file, runtime, 1, bundle)


@app.command("bundle")
def make_bundle(
    context: typer.Context,
    targets: Targets,
    file: FileOption = None,
    runtime: RuntimeOption = None,
    jobs: JobsOption = 1,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", dir_okay=False, help="[default: out/TARGET/TARGET.pyz]")
    ] = None,
) -> None:
    """Build, then put the wheel, the tests and the runner in one file that `python FILE` runs."""
    _run(context, "bundle", targets, file, runtime, jobs, output)


def _run(
    context: typer.Context,
    command: Command,
    patterns: list[str],
    file: Path | None,
    runtime: Runtime | None,
    jobs: int,
    bundle: Path | None = None,
) -> None:
    matrix = load(context, file, patterns)
    names = matrix.select("target", patterns)

    def report(result: Receipt | BadInput) -> None:
        if isinstance(result, BadInput):
            say(str(result))
            return
        out = Path(os.path.relpath(matrix.out_dir / result.target))
        lines = [summary(result.as_json())]
        if command == "bundle" and result.verdict == "built":
            lines.append(f"  bundle {bundle or out / f'{result.target}.pyz'}")
        print("\n".join([*lines, f"  receipt {out / 'receipt.json'}"]), flush=True)

    request = Request(command, choose(runtime), context.obj.trailing, bundle)
    raise typer.Exit(running.run(matrix, names, request, Cache.default(), jobs, report))
