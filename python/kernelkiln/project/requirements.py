"""Reads the requirements that a project declares, without running any of its code."""

import configparser
import contextlib
import re
import tomllib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from kernelkiln.core import digest
from kernelkiln.core.errors import BadInput, suggest
from kernelkiln.core.text_files import read_text
from kernelkiln.project import requirement_files, setup_py
from kernelkiln.project.constants import METADATA_COMMANDS, Constants, Entries
from kernelkiln.project.setup_py import Computed, SetupPy
from kernelkiln.project.spelling import applying, normalized

__all__ = ["Declared", "applying", "extra_names", "normalized", "read"]

# Back ends other than setuptools compute requirements from these tables of pyproject.toml.
_TOOL_TABLES = ("dependencies", "extras", "metadata", "dynamic")


@dataclass(frozen=True)
class Evaluated:
    """The requirements that setup.py builds from constants, which are what its back end would answer."""

    build: tuple[str, ...]
    # These include the requirements of the extras that were asked for.
    run: tuple[str, ...]


@dataclass(frozen=True)
class Declared:
    build: tuple[str, ...]
    run: tuple[str, ...]
    backend: str
    backend_path: tuple[str, ...]
    # The requirements of the extras that were asked for.
    extras: tuple[str, ...] = ()
    # `setup_requires`, and what setup.py imports. None if there is no setup.py and setup.cfg has none.
    setup: tuple[str, ...] | None = None
    # A hash of the code and the files that compute the requirements. It is set unless they are plain literals.
    computed: str | None = None
    # The requirements files that this code seems to read.
    files: tuple[str, ...] = ()
    # If they are computed, one of these is set: the result, or why only the back end can tell it.
    evaluated: Evaluated | None = None
    why_not_evaluated: str | None = field(default=None, compare=False)

    @property
    def is_literal(self) -> bool:
        """Tell whether the requirements can be taken as they are written.

        Literals that other code may change have a reason in `why_not_evaluated`, and no hash in `computed`. That hash
        is an input of the lock, so it would make the locks that such projects already have stale.
        """
        return not self.computed and not self.why_not_evaluated

    @property
    def building(self) -> tuple[str, ...]:
        implied = ["setuptools"] if self.backend.startswith("setuptools.") else []
        return normalized([*self.build, *(self.setup or ()), *implied])


def read(project: Path, extras: Sequence[str] = ()) -> Declared:
    with _reading(project):
        return _Project(project).declared(extras)


def extra_names(project: Path) -> list[str]:
    """List the extras that can be seen without running anything."""
    with _reading(project), contextlib.suppress(Computed):
        return sorted(_Project(project).extras())
    return []


@contextlib.contextmanager
def _reading(project: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, TypeError, AttributeError, configparser.Error) as error:
        raise BadInput(f"cannot read the requirements of the project in {project}: {error}") from error


class _Project:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        file = folder / "pyproject.toml"
        self.pyproject = tomllib.loads(read_text(file)) if file.is_file() else {}
        self.system = self.pyproject.get("build-system", {})
        self.backend: str = self.system.get("build-backend", "setuptools.build_meta:__legacy__")
        self.table: Any = self.pyproject.get("project")
        self.from_files = self.pyproject.get("tool", {}).get("setuptools", {}).get("dynamic", {})
        self.config = configparser.ConfigParser(interpolation=None, strict=False)
        if (config := folder / "setup.cfg").is_file():
            self.config.read_string(read_text(config), str(config))
        # A project with another back end does not use its setup.py.
        self.has_setup = bool(re.search("setuptools|skbuild", self.backend) or self.system.get("backend-path"))
        self.setup_py = SetupPy(folder / ("setup.py" if self.has_setup else ""))

    def declared(self, extras: Sequence[str]) -> Declared:
        computed = [key for key in ("install_requires", "setup_requires") if self._is_computed(key)]
        try:
            of_extras = self._of_extras(extras, self.extras(), self._name()) if extras else []
        except Computed:
            of_extras = []
            computed.append("extras_require")
        if "extras_require" not in computed and self._has_conditional_extras():
            computed.append("extras_require")
        setup = normalized([*self._setup_requires(), *self.setup_py.imported()])
        code = self.setup_py.code_behind(computed)
        tools = {} if self.has_setup or not computed else self._tool_tables()
        files = self._files_named([*setup_py.texts(code), *re.findall(r"[\w./-]+", str(tools))]) if computed else {}
        behind = [sorted(map(setup_py.outline, code)), str(tools), files]
        try:
            if not computed:
                self._require_no_sign_of_change(extras)
            evaluated, why_not = self._evaluated(extras) if computed else None, None
        except Computed as reason:
            evaluated, why_not = None, str(reason) or "an extra depends on a marker"
        return Declared(
            build=normalized(self.system.get("requires", ["setuptools>=70.1"])),
            run=normalized(self._run()),
            backend=self.backend,
            backend_path=tuple(self.system.get("backend-path", ())),
            extras=normalized(of_extras),
            setup=setup if setup or computed or (self.has_setup and (self.folder / "setup.py").exists()) else None,
            computed=digest.of_value(behind)[:16] if computed else None,
            files=tuple(files),
            evaluated=evaluated,
            why_not_evaluated=why_not,
        )

    def _require_no_sign_of_change(self, extras: Sequence[str]) -> None:
        """Raise Computed, with the reason, if the project's code can change its literal requirements."""
        keys = ["setup_requires"]
        if self.has_setup and self._is_dynamic("dependencies"):
            self._require_no_configured_metadata_command()
            keys.append("install_requires")
        if extras and self._is_dynamic("optional-dependencies"):
            keys.append("extras_require")
        Constants(self.setup_py.tree).require_no_sign_of_change(keys)

    def _require_no_configured_metadata_command(self) -> None:
        commands = self.pyproject.get("tool", {}).get("setuptools", {}).get("cmdclass", {})
        commands = [*commands, *re.findall(r"(\w+)\s*=", self.config.get("options", "cmdclass", fallback=""))]
        if own := {*commands} & {*METADATA_COMMANDS}:
            raise Computed(f"the project's own `{min(own)}` command may change them")

    def _evaluated(self, extras: Sequence[str]) -> Evaluated:
        """Work out what setuptools would answer. Raise Computed, with the reason, if that is not certain."""
        if not self.backend.startswith("setuptools."):
            raise Computed(f"pyproject.toml leaves them to the back end {self.backend}")
        if self._has_conditional_extras():
            raise Computed("setup.py names an extra after a marker")
        self._require_no_configured_metadata_command()
        try:
            constants = Constants(self.setup_py.tree)
            arguments = constants.setup_arguments()
            # An extra with no name before its marker applies even if no extra is asked for.
            if "extras_require" in arguments and self._is_dynamic("dependencies"):
                names = constants.keys(arguments["extras_require"])
                if not all(name.partition(":")[0].strip() for name in names):
                    raise Computed("setup.py names an extra after a marker")

            def listed(key: str) -> list[str]:
                given = _joined(constants.value(arguments[key])) if key in arguments else []
                # setuptools takes from setup.cfg only what setup() was not given.
                return given or self._from_config(self.config.get("options", key, fallback=""))

            in_pyproject = "dependencies" in self.from_files or not self._is_dynamic("dependencies")
            run = self._run() if in_pyproject else listed("install_requires")
            run += self._evaluated_extras(extras, constants, arguments)
            return Evaluated(normalized(listed("setup_requires")), normalized(run))
        except RecursionError:
            raise Computed("setup.py defines a name by itself") from None
        except ValueError as error:
            raise Computed(f"in setup.py, {error}") from error

    def _evaluated_extras(self, names: Sequence[str], constants: Constants, arguments: Entries) -> list[str]:
        if not names:
            return []
        if self._is_dynamic("optional-dependencies") and "extras_require" in arguments:
            entries = constants.entries(arguments["extras_require"])
            if any(":" in name for name in entries):
                raise Computed
            known = {str(canonicalize_name(name)): _joined(constants.value(code)) for name, code in entries.items()}
        else:
            known = {}
        with contextlib.suppress(Computed):
            known = known or self.extras()
        if not known:
            raise Computed("kiln finds no extras in the project's files")
        # The project's name matters only if an extra may include another.
        is_nested = any("[" in text for texts in known.values() for text in texts)
        own = self._name() or (constants.text(arguments["name"]) if is_nested and "name" in arguments else "")
        return self._of_extras(names, known, own)

    def extras(self) -> dict[str, list[str]]:
        """Return each extra's requirements. Raise Computed if only the back end can tell them."""
        if not self._is_dynamic("optional-dependencies"):
            found = self.table.get("optional-dependencies", {})
        elif listed := self.from_files.get("optional-dependencies"):
            found = {name: self._from_files(entry["file"]) for name, entry in listed.items()}
        elif self.config.has_section("options.extras_require"):
            found = {name: self._from_config(text) for name, text in self.config.items("options.extras_require")}
        elif not self.has_setup or self.setup_py.is_opaque():
            raise Computed
        else:
            found = self.setup_py.value("extras_require") or {}
        if any(":" in name for name in found):
            raise Computed
        return {canonicalize_name(name): _entries(value) for name, value in found.items()}

    def _of_extras(self, names: Sequence[str], known: dict[str, list[str]], project: str) -> list[str]:
        own = canonicalize_name(project)
        pending, seen, found = list(map(canonicalize_name, names)), set(), []
        while pending:
            if (name := pending.pop()) in seen:
                continue
            if name not in known:
                raise BadInput(f"`project.extras`: the project has no extra '{name}'. {suggest(name, known)}")
            seen.add(name)
            for each in map(Requirement, normalized(known[name])):
                if each.name != own:
                    found.append(str(each))
                elif each.marker:
                    raise Computed
                else:
                    pending += map(canonicalize_name, each.extras)
        return found

    def _name(self) -> str:
        with contextlib.suppress(Computed):
            name = (self.table or {}).get("name") or self.config.get("metadata", "name", fallback="")
            return str(name or self.setup_py.keyword("name"))
        return ""

    def _run(self) -> list[str]:
        if not self._is_dynamic("dependencies"):
            return list(normalized(self.table.get("dependencies", ())))
        if files := self.from_files.get("dependencies", {}).get("file"):
            return self._from_files(files)
        listed = self._from_config(self.config.get("options", "install_requires", fallback=""))
        return listed or SetupPy(self.folder / "setup.py").literal_entries("install_requires")

    def _setup_requires(self) -> list[str]:
        listed = self.config.get("options", "setup_requires", fallback="") if self.has_setup else ""
        return [*self._from_config(listed), *self.setup_py.literal_entries("setup_requires")]

    def _is_dynamic(self, key: str) -> bool:
        return self.table is None or key in self.table.get("dynamic", ())

    def _is_computed(self, key: str) -> bool:
        if key == "install_requires":
            if "dependencies" in self.from_files or not self._is_dynamic("dependencies"):
                return False
            if not self.config.has_option("options", key) and (self.setup_py.is_opaque() or not self.has_setup):
                return True
        try:
            # An argument of setup() overrides setup.cfg.
            given = self.setup_py.value(key) or []
            return given != self.setup_py.literal_entries(key) or bool(given and self.config.has_option("options", key))
        except Computed:
            return True

    def _has_conditional_extras(self) -> bool:
        """Return whether an extra is named ':MARKER', which is an old way to write requirements with that marker."""
        code = self.setup_py.code_behind(["extras_require"]) if self._is_dynamic("dependencies") else []
        return any(re.match(r":\s*\(?\w+_\w+", text) for text in setup_py.texts(code))

    def _tool_tables(self) -> dict[str, Any]:
        tools = self.pyproject.get("tool", {})
        found = {"dynamic-metadata": tools.get("dynamic-metadata")}
        for tool in ("poetry", "hatch", "flit", "scikit-build", "pdm"):
            found |= {f"{tool}.{key}": tools.get(tool, {}).get(key) for key in _TOOL_TABLES}
        return {name: value for name, value in found.items() if value}

    def _files_named(self, texts: Sequence[str]) -> dict[str, list[str]]:
        """Return the lines of the requirements files among `texts`, and of the files that they include."""
        names = sorted({text for text in texts if re.fullmatch(r"\w[\w./-]{0,200}", text)})
        pending = [Path(folder, name) for name in names if name.endswith((".txt", ".in")) for folder in ("", *names)]
        found: dict[str, list[str]] = {}
        while pending:
            if str(path := pending.pop(0)) not in found and len(path.parts) < 9 and (self.folder / path).is_file():
                found[str(path)] = lines = sorted(line for _, line in requirement_files.lines(self.folder / path))
                pending += [path.parent / line.split()[-1] for line in lines if re.match(r"-r |--requirement ", line)]
        return found

    def _from_config(self, text: str) -> list[str]:
        if text.strip().startswith("file:"):
            return self._from_files(text.strip().removeprefix("file:").split(","))
        # In a value of one line, setuptools reads a semicolon as the separator of two requirements.
        return _lines(text if "\n" in text or re.search(r";\s*\(?\w+_\w+\s*[=<>!~]", text) else text.replace(";", "\n"))

    def _from_files(self, names: str | Iterable[str]) -> list[str]:
        files = [self.folder / name.strip() for name in ([names] if isinstance(names, str) else names)]
        return [line for file in files for line in _lines(read_text(file))]


def _entries(value: str | Iterable[str]) -> list[str]:
    return _lines(value) if isinstance(value, str) else list(value)


def _joined(value: str | list[str]) -> list[str]:
    """Return an argument's requirements. setuptools allows comments and several lines in each of its strings."""
    return _lines(value if isinstance(value, str) else "\n".join(value))


def _lines(text: str) -> list[str]:
    # A '#' inside a URL does not begin a comment.
    uncommented = (re.sub(r"\s#.*|^#.*" if "://" in line else "#.*", "", line) for line in text.splitlines())
    return [kept for line in uncommented if (kept := line.strip())]
