"""Tells whether the project's modules came from the wheel. Runs in the process that imported them."""

from __future__ import annotations

import json
import os
import re
import sys
from pathlib import Path

# Some wheels ship their tests under these names, and the staged copy is the one that runs.
TEST_PACKAGES = ("test", "tests", "conftest")


def is_test_code(path: str) -> bool:
    *folders, file = path.split("/")
    return bool(re.fullmatch(r"(test_.*|.*_test|conftest)\.py", file)) or any(name in TEST_PACKAGES for name in folders)


def site_folder() -> Path:
    return Path(os.environ["KILN_WORKSPACE"], "site")


class Origins:
    def __init__(self) -> None:
        self.site = site_folder().resolve()
        self.modules = set(json.loads((self.site.parent / "modules.json").read_text()))

    def top_level(self) -> set[str]:
        return {name.partition(".")[0] for name in self.modules} - set(TEST_PACKAGES)

    def foreign(self) -> dict[str, str]:
        """Each loaded module of the project whose file is not the wheel's."""
        found = {}
        for name, module in list(sys.modules.items()):
            if self._is_projects(name):
                file = getattr(module, "__dict__", {}).get("__file__")
                if isinstance(file, str) and self.site not in Path(file).resolve().parents:
                    found[name] = file
        return found

    def _is_projects(self, name: str) -> bool:
        package = name.rpartition(".")[0]
        if name in TEST_PACKAGES or is_test_code(name.replace(".", "/") + ".py"):
            return False
        if name in self.modules:
            return True
        # A submodule that the wheel lacks, unless it is another library's module under an alias.
        own_name = getattr(sys.modules.get(name), "__dict__", {}).get("__name__") if package in self.modules else None
        return own_name == name
