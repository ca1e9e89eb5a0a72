"""The commands that build and test targets."""

import os
from pathlib import Path
from typing import Annotated

import typer

from kernelkiln.cli.app import (
    DiskDryRunOption,
    FileOption,
    JobsOption,
    Runtime,
    RuntimeOption,
    Targets,
    app,
    choose,
    load,
)
from kernelkiln.core.cache import Cache
from kernelkiln.core.errors import BadInput
from kernelkiln.core.progress import say
from kernelkiln.guest.formats.receipt import Receipt
from kernelkiln.guest.judge.summary import summary
from kernelkiln.matrix.remote_kinds import KINDS
from kernelkiln.pipeline import targets as pipeline
from kernelkiln.pipeline.repeating import RunOptions, command_to_repeat
from kernelkiln.pipeline.request import Command, Request
from kernelkiln.runtime import RuntimeName

SomeTargets = Annotated[
    list[str] | None, typer.Argument(metavar="[TARGET]...", help="Target names or globs. [default: all]")
]
OnOption = Annotated[
    str | None,
    typer.Option(
        metavar="URL|NAME",
        help=f"The remote to run on: {', '.join(kind.bare_url for kind in KINDS.values())} or a name in `remotes`.",
    ),
]
_BUILD_ON_HELP = "The ssh or Slurm remote that builds the wheel."
BuildOnOption = Annotated[str | None, typer.Option("--build-on", metavar="URL|NAME", help=_BUILD_ON_HELP)]
CompileOnOption = Annotated[
    str | None,
    typer.Option(metavar="URL|NAME", help="The Slurm cluster, around this machine, that takes each compile."),
]
WithDepsOption = Annotated[
    bool, typer.Option("--with-deps", help="Put the locked dependencies in the bundle, except torch's stack.")
]
DryRunOption = Annotated[
    bool,
    typer.Option("--dry-run", help="Show the downloads and the disk, or what --on would ask of the remote, and stop."),
]
WatchOption = Annotated[bool, typer.Option("--watch", help="Run again after each edit, until Ctrl-C.")]


@app.command()
def build(
    context: typer.Context,
    targets: SomeTargets = None,
    file: FileOption = None,
    runtime: RuntimeOption = None,
    jobs: JobsOption = 1,
    watch: WatchOption = False,
    build_on: Annotated[str | None, typer.Option("--on", "--build-on", metavar="URL|NAME", help=_BUILD_ON_HELP)] = None,
    compile_on: CompileOnOption = None,
    dry_run: DiskDryRunOption = False,
) -> None:
    """Make the image, compile the wheel and audit it."""
    _run(
        context,
        "build",
        targets,
        file,
        runtime,
        jobs,
        dry_run=dry_run,
        watch=watch,
        build_on=build_on,
        compile_on=compile_on,
    )


@app.command()
def check(
    context: typer.Context,
    targets: SomeTargets = None,
    file: FileOption = None,
    runtime: RuntimeOption = None,
    jobs: JobsOption = 1,
    watch: WatchOption = False,
    build_on: BuildOnOption = None,
    compile_on: CompileOnOption = None,
    dry_run: DiskDryRunOption = False,
) -> None:
    """Build, then run every suite that needs no GPU. Arguments after `--` go to pytest."""
    _run(
        context,
        "check",
        targets,
        file,
        runtime,
        jobs,
        dry_run=dry_run,
        watch=watch,
        build_on=build_on,
        compile_on=compile_on,
    )


@app.command()
def test(
    context: typer.Context,
    targets: SomeTargets = None,
    file: FileOption = None,
    runtime: RuntimeOption = None,
    jobs: JobsOption = 1,
    bundle: Annotated[Path | None, typer.Option(help="Test this bundle instead of building.")] = None,
    on: OnOption = None,
    dry_run: DryRunOption = False,
    with_deps: WithDepsOption = False,
    reuse: Annotated[bool, typer.Option("--reuse", help="Skip a GPU run that has passed on the same inputs.")] = False,
    watch: WatchOption = False,
    build_on: BuildOnOption = None,
    compile_on: CompileOnOption = None,
) -> None:
    """Build, then run the CPU suites and the GPU suites. Arguments after `--` go to pytest."""
    if watch and (bundle or on is not None or reuse):
        raise BadInput("--watch builds and tests on this machine. Leave out --bundle, --on and --reuse.")
    flags = {"dry_run": dry_run, "with_deps": with_deps, "reuse": reuse, "watch": watch}
    _run(
        context, "test", targets, file, runtime, jobs, bundle, on=on, build_on=build_on, compile_on=compile_on, **flags
    )


@app.command()
def bench(
    context: typer.Context,
    targets: Targets,
    file: FileOption = None,
    runtime: RuntimeOption = None,
    bundle: Annotated[Path | None, typer.Option(help="Run this bundle's benchmarks instead of building.")] = None,
    on: OnOption = None,
    dry_run: DryRunOption = False,
    with_deps: WithDepsOption = False,
) -> None:
    """Build, then run the benchmarks on the declared GPU and store their figures for `kiln report`."""
    _run(context, "bench", targets, file, runtime, 1, bundle, on=on, dry_run=dry_run, with_deps=with_deps)


@app.command("bundle")
def make_bundle(
    context: typer.Context,
    targets: Targets,
    file: FileOption = None,
    runtime: RuntimeOption = None,
    jobs: JobsOption = 1,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", dir_okay=False, help="The file to write. [default: out/TARGET/TARGET.pyz]"),
    ] = None,
    with_deps: WithDepsOption = False,
    build_on: BuildOnOption = None,
    compile_on: CompileOnOption = None,
) -> None:
    """Build, then put the wheel, the tests and the runner in one file that `python FILE` runs."""
    _run(
        context,
        "bundle",
        targets,
        file,
        runtime,
        jobs,
        output,
        with_deps=with_deps,
        build_on=build_on,
        compile_on=compile_on,
    )


def _run(
    context: typer.Context,
    command: Command,
    patterns: list[str] | None,
    file: Path | None,
    runtime: Runtime | None,
    jobs: int,
    bundle: Path | None = None,
    *,
    on: str | None = None,
    dry_run: bool = False,
    reuse: bool = False,
    with_deps: bool = False,
    watch: bool = False,
    build_on: str | None = None,
    compile_on: str | None = None,
) -> None:
    matrix = load(context, file, () if dry_run else patterns or ["*"])
    names = matrix.select("target", patterns or ["*"])
    trailing = context.obj.trailing
    if dry_run and on is None:
        from kernelkiln.pipeline.dry_run import of_targets

        chosen = choose(runtime or (None if compile_on is None else Runtime.env))
        request = Request(command, chosen, bundle=bundle, reuse=reuse)
        print("\n".join(of_targets(matrix, names, request, Cache.default())))
        return
    if dry_run:
        from kernelkiln.pipeline import remote_request

        request = Request(command, "host", trailing, bundle, with_deps, on, reuse)
        print("\n".join(remote_request.dry_run(matrix, names, request, Cache.default())))
        return
    asked: RuntimeName | None = runtime.value if runtime else None
    request = pipeline.start(
        matrix,
        names,
        command,
        asked,
        pytest_args=trailing,
        bundle=bundle,
        with_deps=with_deps,
        on=on,
        reuse=reuse,
        build_on=build_on,
        compile_on=compile_on,
    )

    def report(result: Receipt | BadInput) -> None:
        if isinstance(result, BadInput):
            say(str(result))
            return
        out = Path(os.path.relpath(matrix.out_dir / result.target))
        lines = [summary(result), *([f"  {result.remote.line()}"] if result.remote else [])]
        if command == "bundle" and result.verdict == "built":
            lines.append(f"  bundle {bundle or out / f'{result.target}.pyz'}")
        if result.verdict == "failed":
            lines.append(f"  repeat: {command_to_repeat(RunOptions.of_request(matrix.file, request), result)}")
        print("\n".join([*lines, f"  receipt {out / 'receipt.json'}"]), flush=True)

    if watch:
        from kernelkiln.pipeline.watch import watch as keep_running

        keep_running(matrix, patterns or ["*"], request, Cache.default(), jobs, report)
    raise typer.Exit(pipeline.run(matrix, names, request, Cache.default(), jobs, report))
