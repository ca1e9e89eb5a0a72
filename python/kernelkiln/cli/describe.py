"""Commands that read the matrix and do nothing."""

import json

import typer

from kernelkiln.cli.app import FileOption, JsonOption, app, load
from kernelkiln.matrix.export import as_json


@app.command()
def validate(context: typer.Context, file: FileOption = None, json_output: JsonOption = False) -> None:
    """Check the matrix, offline."""
    matrix = load(context, file)
    counts = f"images: {len(matrix.images)}, targets: {len(matrix.targets)}, suites: {len(matrix.suites)}"
    print(json.dumps(as_json(matrix), indent=2) if json_output else f"{matrix.file} is valid ({counts})")


@app.command("list")
def list_targets(context: typer.Context, file: FileOption = None, json_output: JsonOption = False) -> None:
    """Show the targets."""
    from rich.console import Console
    from rich.table import Table

    matrix = load(context, file)
    if json_output:
        print(json.dumps([{"name": name, **target} for name, target in as_json(matrix)["targets"].items()], indent=2))
        return
    table = Table("target", "image", "arch", "gpu", "suites", box=None, pad_edge=False)
    for name, target in matrix.targets.items():
        gpu = matrix.gpu_of(name)
        wanted = f"{gpu.count} x {gpu.arch or matrix.image_of(name).vendor}" if gpu else "-"
        table.add_row(name, target.image, " ".join(map(str, target.arch)) or "-", wanted, " ".join(target.suites))
    console = Console(markup=False, emoji=False, highlight=False)
    console.width = console.width if console.is_terminal else 1000
    console.print(table)
