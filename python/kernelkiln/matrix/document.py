"""YAML as plain lists, dicts and text, with the line of every value."""

import codecs
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from kernelkiln.errors import BadInput

MAX_BYTES = 4_000_000
MAX_DEPTH = 32
MAX_VALUES = 500_000

Location = tuple[str | int, ...]


@dataclass(frozen=True)
class Problem:
    where: Location
    message: str
    warning: bool = False
    line: int | None = None


@dataclass
class Document:
    path: Path
    data: Any = None
    lines: dict[Location, int] = field(default_factory=dict)
    problems: list[Problem] = field(default_factory=list)

    def line_of(self, problem: Problem) -> int:
        where = problem.where
        while where and where not in self.lines:
            where = where[:-1]
        return problem.line or self.lines.get(where, 1)

    def describe(self, problem: Problem) -> str:
        key = ".".join(part for part in problem.where if isinstance(part, str))
        kind = "warning" if problem.warning else "error"
        return f"{self.path}:{self.line_of(problem)}: {kind}: {key + ': ' if key else ''}{problem.message}"


def read(path: Path) -> Document:
    text = _decode(path)
    document = Document(path)
    try:
        _check_depth(path, text)
        root = yaml.compose(text, getattr(yaml, "CSafeLoader", yaml.SafeLoader))
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        line = mark.line + 1 if mark else 1
        cause = " ".join(filter(None, (getattr(error, key, None) for key in ("context", "problem", "reason"))))
        raise BadInput(
            f"{path}:{line}: error: not valid YAML: {cause}. Check the quotes and the indentation (no tabs)."
        ) from error
    if root is not None:
        document.data = _Flattener(document).value(root, (), 0)
    return document


def _decode(path: Path) -> str:
    try:
        with path.open("rb") as file:
            raw = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise BadInput(f"cannot read {path}: {error.strerror}. Name the matrix with -f FILE.") from error
    if len(raw) > MAX_BYTES:
        raise BadInput(f"{path}:1: error: the file is larger than {MAX_BYTES:,} bytes. Split it.")
    try:
        return raw.decode("utf-16" if raw[:2] in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE) else "utf-8-sig")
    except UnicodeDecodeError as error:
        line = raw[: error.start].count(b"\n") + 1
        raise BadInput(f"{path}:{line}: error: the text is not UTF-8 or UTF-16. Save it as UTF-8.") from error


def _check_depth(path: Path, text: str) -> None:
    # The composer recurses, so deep nesting must be refused before it runs.
    depth = 0
    for event in yaml.parse(text, getattr(yaml, "CSafeLoader", yaml.SafeLoader)):
        depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
        if depth > MAX_DEPTH:
            line = event.start_mark.line + 1 if event.start_mark else 1
            raise BadInput(f"{path}:{line}: error: nested more than {MAX_DEPTH} deep. Flatten it.")


class _Flattener:
    def __init__(self, document: Document) -> None:
        self.document = document
        self.visited = 0

    def value(self, node: yaml.Node, where: Location, depth: int) -> Any:
        self._count(node, depth)
        self.document.lines.setdefault(where, _line(node))
        if isinstance(node, yaml.SequenceNode):
            return [self.value(item, (*where, index), depth + 1) for index, item in enumerate(node.value)]
        if isinstance(node, yaml.MappingNode):
            result = {}
            for name, (key, item) in self._entries(node, where, depth).items():
                self.document.lines[(*where, name)] = _line(key)
                result[name] = self.value(item, (*where, name), depth + 1)
            return result
        return None if node.tag == "tag:yaml.org,2002:null" else node.value

    def _entries(self, node: yaml.Node, where: Location, depth: int) -> dict[str, tuple[yaml.Node, yaml.Node]]:
        own: dict[str, tuple[yaml.Node, yaml.Node]] = {}
        merged: dict[str, tuple[yaml.Node, yaml.Node]] = {}
        for key, item in node.value:
            self._count(key, depth)
            if key.tag == "tag:yaml.org,2002:merge":
                for source in item.value if isinstance(item, yaml.SequenceNode) else [item]:
                    if isinstance(source, yaml.MappingNode):
                        merged = self._entries(source, where, depth + 1) | merged
                    else:
                        self._report(key, where, "'<<' merges mappings only. Point it at an anchor of one.")
            elif not isinstance(key, yaml.ScalarNode):
                self._report(key, where, "a key must be plain text. Remove the brackets or quote it.")
            elif key.value in own:
                first = _line(own[key.value][0])
                self._report(key, where, f"duplicate key '{key.value}', first on line {first}. Keep one.")
            else:
                own[key.value] = (key, item)
        return merged | own

    def _report(self, node: yaml.Node, where: Location, message: str) -> None:
        self.document.problems.append(Problem(where, message, line=_line(node)))

    def _count(self, node: yaml.Node, depth: int) -> None:
        self.visited += 1
        if depth > MAX_DEPTH or self.visited > MAX_VALUES:
            raise BadInput(
                f"{self.document.path}:{_line(node)}: error: aliases expand to more than {MAX_VALUES:,} values "
                f"or {MAX_DEPTH} levels. Remove the alias that repeats or contains itself."
            )


def _line(node: yaml.Node) -> int:
    return int(node.start_mark.line) + 1
