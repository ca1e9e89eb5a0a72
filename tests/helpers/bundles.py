"""Makes bundles directly from a pure wheel, so that the runner can be tested with no compiler."""

import json
import os
import subprocess
import sys

from helpers.projects import make_wheel, write
from kernelkiln.bundle import file, packages
from kernelkiln.guest.formats.plan import Plan, SuitePlan
from kernelkiln.guest.formats.receipt import Receipt, Wheel
from kernelkiln.project.files import FileSet
from kernelkiln.results import receipt as receipts

PASSING = "def test_passes():\n    assert True\n"


def suite(*paths, **changes):
    defaults = {"args": [], "gpu": False, "min_passed": 1, "allowed_skips": [], "env": {}, "timeout": 60}
    return SuitePlan(entries={path: [path] for path in paths}, **defaults | changes)


def make_bundle(folder, tests, suites, wheel_files=None, **changes):
    wheel = make_wheel(folder, "pkg", "1.0", wheel_files or {"pkg/__init__.py": "ORIGIN = 'wheel'\n"})
    built = Receipt(target="t", command="bundle", verdict="built", runtime="docker", wheel=Wheel(file=wheel.name))
    uses_xdist = any(argument.startswith("-n") for each in suites.values() for argument in each.args)
    defaults = {
        "version": 1,
        "receipt": built.as_json(),
        "contents": {},
        "modules": ["pkg"],
        # The plugins of kiln's own development tools take a third of each start of pytest.
        "env": {} if uses_xdist else {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"},
        "gpu": None,
        "requirements": {"pytest": ""},
        "python": "3",
        "locked": {},
        "links_libcuda": False,
        "linked_torch": None,
    }
    files = FileSet.of(write(folder / "tests", tests), tests, keep_links=False)
    files, defaults["packages"] = packages.separate(files, wheel)
    file.write(folder / "t.pyz", Plan(suites=suites, **defaults | changes), wheel, files)
    return folder / "t.pyz"


def run_bundle(bundle, *arguments, env=None):
    """Run a bundle, check the format of its receipt, and return the exit code and the receipt."""
    command = [sys.executable, bundle, *arguments]
    result = subprocess.run(command, cwd=bundle.parent, env={**os.environ, **(env or {})}, capture_output=True)
    receipt = json.loads((bundle.parent / "out/t/receipt.json").read_text())
    assert receipts.validate(receipt).as_json() == receipt
    return result.returncode, receipt
