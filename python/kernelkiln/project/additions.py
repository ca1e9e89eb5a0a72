"""New functions and constants at a module's top level, which can neither fail nor be noticed until they are used."""

import ast
import re
from collections.abc import Collection, Iterable

_WORD = re.compile(rb"\w+")
_FINDS_UNWRITTEN_NAMES = re.compile(
    rb"(?<![\w.])(globals|locals|vars|dir|eval|exec)\(|getmembers|__dict__"
    rb"""|(get|has)attr\((?![\w.]+, ["']\w+["'][,)])"""
)
# Python looks for the first kind by itself, and build back ends for the second.
_SOUGHT = re.compile(r"^__|version", re.IGNORECASE)
_BUILT_IN_TYPES = ("bool", "bytes", "dict", "float", "int", "list", "object", "set", "str", "tuple")


def words_in(texts: Iterable[bytes]) -> set[str] | None:
    """Every name that these files can look up. None if they may find names that they do not spell."""
    words = set[bytes]()
    for text in texts:
        if _FINDS_UNWRITTEN_NAMES.search(text):
            return None
        words.update(_WORD.findall(text))
    return {word.decode() for word in words}


def without_additions(body: list[ast.stmt], taken: Collection[str]) -> list[ast.stmt]:
    """Leaves out the plain definitions whose names are not `taken`."""
    futures = (node for node in body if isinstance(node, ast.ImportFrom) and node.module == "__future__")
    lazy = any(alias.name == "annotations" for node in futures for alias in node.names)
    kept, evaluated = [], set[str]()
    for node in body:
        name = _constant_name(node)
        if isinstance(node, ast.FunctionDef):
            needed = set() if lazy else _annotations(node)
            name = node.name if _is_plain(node) and needed <= evaluated else None
            evaluated |= needed
        elif not name or name in taken:
            # It may have changed what an annotation means.
            evaluated.clear()
        if not name or name in taken or not name.isascii() or _SOUGHT.search(name):
            kept.append(node)
    return kept


def _constant_name(node: ast.stmt) -> str | None:
    match node:
        case ast.Assign(targets=[ast.Name(id=name)], value=value) if _is_literal(value):
            return name
    return None


def _is_plain(function: ast.FunctionDef) -> bool:
    defaults = filter(None, [*function.args.defaults, *function.args.kw_defaults])
    return not function.decorator_list and all(map(_is_literal, defaults))


def _annotations(function: ast.FunctionDef) -> set[str]:
    """Those that could raise."""
    written = [function.returns, *(node.annotation for node in ast.walk(function.args) if isinstance(node, ast.arg))]
    return {ast.unparse(node) for node in written if node and not _is_literal(node)}.difference(_BUILT_IN_TYPES)


def _is_literal(node: ast.expr) -> bool:
    try:
        ast.literal_eval(node)
    except (ValueError, TypeError):
        return False
    return True
