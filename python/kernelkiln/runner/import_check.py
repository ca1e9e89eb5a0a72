"""import_check ANSWER MODULE...: imports torch, if it is there, and then the wheel's modules."""

from __future__ import annotations

import importlib
import importlib.util
import json
import os
import site
import sys
import traceback
from pathlib import Path
from typing import Any

from .origins import Origins, site_folder


def main() -> None:
    answer: dict[str, Any] = {"torch": None, "errors": {}}
    site.addsitedir(str(site_folder()))
    names = ["torch"] if importlib.util.find_spec("torch") else []
    for name in names + sys.argv[2:]:
        try:
            module = importlib.import_module(name)
        except Exception as error:
            traceback.print_exc()
            answer["errors"][name] = f"{type(error).__name__}: {error}"
            continue
        if name == "torch":
            version = getattr(module, "version", None)
            answer["torch"] = {
                "version": str(module.__version__),
                "cuda": getattr(version, "cuda", None),
                "hip": getattr(version, "hip", None),
                "cxx11_abi": getattr(getattr(module, "_C", None), "_GLIBCXX_USE_CXX11_ABI", None),
            }
    for name, file in Origins().foreign().items():
        answer["errors"][name] = f"it was loaded from {file}, not from the wheel"
    Path(sys.argv[1]).write_text(json.dumps(answer))
    # Unloading torch takes a fifth of the time, and shows nothing.
    os._exit(0)


if __name__ == "__main__":
    main()
