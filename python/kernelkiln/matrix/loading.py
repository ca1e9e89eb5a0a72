"""From a file to a checked Matrix, with every error reported at once."""

import dataclasses
from collections.abc import Iterable
from pathlib import Path
from typing import Any, TypeVar

from pydantic import TypeAdapter, ValidationError
from pydantic_core import ErrorDetails

from kernelkiln.errors import BadInput, suggest
from kernelkiln.matrix import checks, paths, values
from kernelkiln.matrix.document import Document, Location, Problem, read
from kernelkiln.matrix.entry import Entry
from kernelkiln.matrix.model import (
    FORMAT_VERSION,
    Benchmark,
    Ci,
    Gpu,
    Image,
    Matrix,
    Project,
    Suite,
    Target,
    Top,
)
from kernelkiln.matrix.remotes import Remote
from kernelkiln.matrix.variables import ARCH_VARIABLES
from kernelkiln.runner import arch

MAX_ENTRIES = 10_000
SECTIONS = ("images", "targets", "suites", "benchmarks", "remotes")
E = TypeVar("E", bound=Entry)

_NAME: TypeAdapter[str] = TypeAdapter(values.Name)
_EXPECTED = {
    "string_type": "expected text. Remove the brackets, or put the value in quotes.",
    "tuple_type": "expected a list. Write it like [a, b].",
    "dict_type": "expected a mapping. Write it like {key: value}.",
    "model_type": "expected a mapping. Write it like {key: value}.",
    "bool_parsing": "expected a switch. Write true or false.",
    "bool_type": "expected a switch. Write true or false.",
    "int_parsing": "expected a whole number. Write it in digits.",
    "too_short": "the list is empty, so nothing would be tested. Add an entry.",
}


def load(path: Path) -> Matrix:
    document = read(path)
    top = _top_level(document)
    project = _entry(document, Project, ("project",), top.get("project") or {})
    matrix = Matrix(
        file=path,
        project=project or Project(),
        images=_section(document, Image, "images", top["images"]),
        targets=_section(document, Target, "targets", top["targets"]),
        suites=_section(document, Suite, "suites", top["suites"]),
        benchmarks=_section(document, Benchmark, "benchmarks", top["benchmarks"]),
        remotes=_section(document, Remote, "remotes", top["remotes"]),
        registry=(_entry(document, Top, (), {"registry": top.get("registry")}) or Top()).registry,
        ci=_entry(document, Ci, ("ci",), top.get("ci") or {}) or Ci(),
    )
    document.problems += checks.check(matrix, {name: top[name].keys() for name in SECTIONS})
    document.problems += paths.missing(matrix, matrix.images, matrix.suites, matrix.benchmarks)
    messages = _describe(document, document.problems)
    if not all(problem.warning for problem in document.problems):
        raise BadInput("\n".join(messages))
    return dataclasses.replace(matrix, warnings=messages)


def require_files(
    matrix: Matrix, images: Iterable[str], suites: Iterable[str] = (), benchmarks: Iterable[str] = ()
) -> None:
    """Refuse to start work whose project, Dockerfile or tests are not there."""
    missing = paths.missing(matrix, images, suites, benchmarks)
    if absent := [dataclasses.replace(problem, warning=False) for problem in missing]:
        raise BadInput("\n".join(_describe(read(matrix.file), absent)))


def _describe(document: Document, problems: list[Problem]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(map(document.describe, sorted(problems, key=document.line_of))))


def _top_level(document: Document) -> dict[str, Any]:
    if not isinstance(document.data, dict):
        cure = "Start it with `version: 1`, then add images, targets and suites."
        raise BadInput(document.describe(Problem((), f"this is not a matrix. {cure}")))
    top = dict(document.data)
    version = top.get("version")
    if version is None:
        document.problems.append(Problem((), f"the key 'version' is missing. Add `version: {FORMAT_VERSION}`."))
    elif version != str(FORMAT_VERSION):
        message = f"this kiln reads version {FORMAT_VERSION}, not {version}. Correct it or upgrade kiln."
        document.problems.append(Problem(("version",), message))
    known = ("version", "project", "registry", "ci", *SECTIONS)
    for key in top:
        if key not in known and not key.startswith("x-"):
            document.problems.append(Problem((key,), f"unknown key '{key}'. {suggest(key, known)}"))
    for key in SECTIONS:
        if key in ("benchmarks", "remotes") and not top.get(key):
            top[key] = {}
        elif not isinstance(top.get(key), dict) or not top[key]:
            document.problems.append(Problem((key,), f"no {key} are defined. Add one as `NAME: {{...}}`."))
            top[key] = {}
        elif len(top[key]) > MAX_ENTRIES:
            raise BadInput(document.describe(Problem((key,), f"more than {MAX_ENTRIES:,} {key}. Split the file.")))
    return top


def _section(document: Document, model: type[E], section: str, entries: dict[str, Any]) -> dict[str, E]:
    parsed = {}
    for name, data in entries.items():
        where = (section, name)
        try:
            _NAME.validate_python(name)
        except ValidationError as error:
            document.problems += [_problem(where, details) for details in error.errors()]
        if model is Target and isinstance(data, dict):
            data = _with_arch_from_env(document, where, data)
        if entry := _entry(document, model, where, data or {}):
            parsed[name] = entry
    return parsed


def _entry(document: Document, model: type[E], where: Location, data: Any) -> E | None:
    data = _known_keys(document, model, where, data)
    try:
        return model.model_validate(data)
    except ValidationError as error:
        document.problems += [_problem(where, details) for details in error.errors() if not _is_echo(details)]
        return None


def _is_echo(details: ErrorDetails) -> bool:
    """pydantic calls a list empty when all that it holds is wrong, which is already reported."""
    return details["type"] == "too_short" and bool(details["input"])


def _known_keys(document: Document, model: type[Entry], where: Location, data: Any) -> Any:
    """Report and drop unknown keys, so that the rest of the entry is still checked. An empty key is unset."""
    if not isinstance(data, dict):
        return data
    known = [field.alias or name for name, field in model.model_fields.items()]
    kept = {}
    for key, value in data.items():
        if key not in known:
            document.problems.append(Problem((*where, key), f"unknown key '{key}'. {suggest(key, known)}"))
        elif model is Target and key == "gpu" and value is not None:
            kept[key] = _known_keys(document, Gpu, (*where, key), value)
        elif key in ("env", "pip-env") and isinstance(value, dict):
            kept[key] = {name: "" if text is None else text for name, text in value.items()}
        elif value is not None:
            kept[key] = value
    return kept


def _with_arch_from_env(document: Document, where: Location, data: dict[str, Any]) -> dict[str, Any]:
    if not isinstance(data.get("env"), dict):
        return data
    data = data | {"env": dict(data["env"])}
    for variable in ARCH_VARIABLES:
        if (listed := data["env"].pop(variable, None)) is None:
            continue
        if data.get("arch") is None:
            data["arch"] = listed
            document.lines[(*where, "arch")] = document.lines[(*where, "env", variable)]
        elif _arch_set(listed) != _arch_set(data["arch"]):
            message = "this means `arch`, which says something else. Keep only `arch`."
            document.problems.append(Problem((*where, "env", variable), message))
    return data


def _arch_set(value: Any) -> set[arch.Arch] | None:
    try:
        return set(TypeAdapter(values.Archs).validate_python(value))
    except ValidationError:
        return None


def _problem(where: Location, details: ErrorDetails) -> Problem:
    where = (*where, *(part for part in details["loc"] if part != "[key]"))
    if details["type"] == "missing":
        return Problem(where[:-1], f"the key '{where[-1]}' is missing. Add it.")
    if details["type"] == "value_error":
        return Problem(where, str(details["ctx"]["error"]))
    fallback = f"{details['input']!r} does not fit. It {details['msg'].removeprefix('Input ')}."
    return Problem(where, _EXPECTED.get(details["type"], fallback))
