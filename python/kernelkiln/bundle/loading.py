"""The last part of the audit: the modules import, from the wheel, in the place that built it."""

import dataclasses
import zipfile
from pathlib import Path

from kernelkiln import digest
from kernelkiln.bundle import file as bundles
from kernelkiln.bundle import imported
from kernelkiln.bundle.execute import execute
from kernelkiln.bundle.standby import Standby
from kernelkiln.cache import Cache, recall, write_json
from kernelkiln.progress import Progress
from kernelkiln.project.files import FileSet
from kernelkiln.receipt import Receipt
from kernelkiln.runner.interface import Where
from kernelkiln.runner.plan import Plan


def load(
    wheel: Path, plan: Plan, place: Standby, where: Where, cache: Cache, progress: Progress, *, exact: bool
) -> Receipt:
    """Unless `exact`, the import of an earlier wheel counts if this one differs only in what that never reached."""
    runner = [digest.of_file(file) for file in bundles.runner_files()]
    asked = [plan.modules, plan.libraries, plan.env, plan.requirements, plan.locked, bool(plan.gpu)]
    sha256, python = plan.receipt["wheel"]["sha256"], place.facts.python
    with zipfile.ZipFile(wheel) as archive:
        key = digest.of_value([place.facts.key, runner, asked, wheel.name, imported.all_but_python(archive)])
        memo = cache.area("audits") / f"{key}.json"
        if remembered := recall(memo):
            earlier = Receipt.model_validate(remembered["receipt"])
            if earlier.wheel.sha256 == sha256:
                return earlier
            known = {name: imported.Dependency(**each) for name, each in remembered["dependencies"].items()}
            names = remembered.get("names")
            if earlier.load and not exact and imported.imports_alike(archive, known, names, python):
                return earlier.but(load=earlier.load.model_copy(update={"carried_from": earlier.wheel.sha256}))
        with progress.step("audit", "importing the modules"), cache.scratch() as folder:
            bundles.write(folder / "load.pyz", plan, wheel, FileSet(folder, {}))
            loaded = execute(folder / "load.pyz", place, cache, wheel.parent, goal="load", where=where)
        if loaded.verdict == "built":
            found = imported.dependencies(archive, place.trace, python)
            described = {name: dataclasses.asdict(each) for name, each in found.items()}
            names = imported.names_within_reach(archive, found)
            write_json(memo, {"receipt": loaded.as_json(), "dependencies": described, "names": names})
    return loaded
