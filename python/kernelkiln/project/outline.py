"""A Python file apart from the bodies of its functions: all of it that can matter until they are called."""

import ast
import sys
import warnings
from collections.abc import Collection

from kernelkiln import digest
from kernelkiln.project.additions import without_additions

# From this version on, the parser refuses all that an older `feature_version` lacks.
_EXACT_SINCE = (3, 12)


def outline(
    source: bytes, python: str, called: Collection[str] = (), taken: Collection[str] | None = None
) -> str | None:
    """A hash that also covers the functions named in `called`. None unless the file surely compiles in `python`.

    Given the names that are `taken`, it leaves out plain definitions of others.
    """
    wanted, own = (3, int(python.split(".")[1])), sys.version_info[:2]
    if wanted < min(own, _EXACT_SINCE):
        return None
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(source, feature_version=min(wanted, own))
            compile(tree, "<outline>", "exec", dont_inherit=True)
        docstring = ast.get_docstring(tree, clean=False)
        if taken is not None:
            tree.body = without_additions(tree.body, taken)
        for node in ast.walk(tree):
            if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef) and node.name not in called:
                # Decorators read docstrings.
                node.body = node.body[:1] if ast.get_docstring(node) is not None else []
        return digest.of_value([docstring, ast.dump(tree)])
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None
