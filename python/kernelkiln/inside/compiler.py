"""compiler.py COMPILER ARGUMENT...: stands before every compiler, to make it repeatable and cached."""

from __future__ import annotations

import hashlib
import os
import re
import shutil
import signal
import subprocess
import sys

HERE = os.path.dirname(os.path.abspath(__file__))
KILLED = "kiln: the compiler was killed"
# torch spells these out, and ccache knows the short forms.
SHORT_FORMS = {"--generate-dependencies-with-compile": "-MD", "--dependency-output": "-MF"}


def without_threads(arguments: list[str]) -> list[str]:
    kept = []
    rest = iter(arguments)
    for argument in rest:
        if argument in ("-t", "--threads"):
            next(rest, None)
        elif not re.fullmatch(r"(-t=?|--threads=)\d+", argument):
            kept.append(argument)
    return kept


def adjusted(compiler: str, arguments: list[str], threads: str) -> list[str]:
    # conda's Python asks for an RPATH into the toolchain, which exists nowhere else.
    arguments = [argument for argument in arguments if argument != "-Wl,-rpath,/kiln/conda/lib"]
    if "-o" not in arguments[:-1]:
        return arguments
    output = arguments[arguments.index("-o") + 1]
    unit = hashlib.sha256(os.path.abspath(output).encode()).hexdigest()[:16]
    name = os.path.basename(compiler)
    # The audit finds the flag in the binary, and warns.
    if any(re.search(r"-m(arch|cpu)=native", argument) for argument in arguments):
        arguments = [*arguments, "-Xcompiler=-frecord-gcc-switches" if name == "nvcc" else "-frecord-gcc-switches"]
    one_object = "-c" in arguments or "-dc" in arguments
    if name == "nvcc":
        arguments = [SHORT_FORMS.get(argument, argument) for argument in without_threads(arguments)]
        # nvcc puts its process id in temporary names, and in symbols when a file exports none.
        arguments += ["--objdir-as-tempdir", *([f"--threads={threads}"] if threads != "1" else [])]
        if one_object:
            arguments += [f"-DKILN_UNIT=kiln_unit_{unit}", "-include", os.path.join(HERE, "unit.h")]
    elif name == "hipcc" or "hip" in arguments or "-xhip" in arguments:
        arguments += [f"-cuid={unit}"] if one_object else []
    else:
        return arguments
    # With no dependency file ccache compares preprocessed text, which shows one architecture's view only.
    if one_object and not {"-MD", "-MMD"}.intersection(arguments):
        arguments += ["-MD", "-MF", output + ".d"]
    return arguments


def without_native(arguments: list[str], build_gpu: str) -> list[str]:
    """`native` asks the driver, so under `build-gpu: pretend` it is spelled out."""
    if not build_gpu.startswith("pretend "):
        return arguments
    arch = build_gpu.split()[1]
    code = arch if arch.startswith("gfx") else "sm_" + arch.replace(".", "")
    options = ("-arch", "--gpu-architecture", "--offload-arch")
    spelled = {f"{option}=native": f"{option}={code}" for option in options}
    return [
        code if before in options and argument == "native" else spelled.get(argument, argument)
        for before, argument in zip(["", *arguments], arguments)
    ]


def link_marker(arguments: list[str]) -> str | None:
    """The file that says this very link was done. None if the command reads any source."""
    inputs = [argument for argument in arguments if os.path.isfile(argument)]
    if "-o" not in arguments[:-1] or "-c" in arguments or not all(re.search(r"\.(o|a|so[.\d]*)$", i) for i in inputs):
        return None
    return os.path.join(os.environ["KILN_SHIMS"], hashlib.sha256(repr([os.getcwd(), arguments]).encode()).hexdigest())


def is_done(marker: str, arguments: list[str]) -> bool:
    """torch's build links again even when ninja had no work to do."""
    if not (os.path.exists(marker) and os.path.exists(arguments[arguments.index("-o") + 1])):
        return False
    return all(os.path.getmtime(file) <= os.path.getmtime(marker) for file in filter(os.path.isfile, arguments))


def main() -> None:
    compiler, arguments = sys.argv[1], sys.argv[2:]
    env = os.environ
    # What this compiler starts must not come through here again.
    env["PATH"] = os.pathsep.join(part for part in env["PATH"].split(os.pathsep) if part != env["KILN_SHIMS"])
    marker = link_marker(arguments)
    if marker and env.get("KILN_NO_COMPILE") and is_done(marker, arguments):
        return
    if "-o" in arguments or "-c" in arguments:
        with open(env["KILN_COMPILES"], "a") as record:
            record.write(os.path.basename(compiler) + "\n")
        if env.get("KILN_NO_COMPILE"):
            sys.exit("kiln: this change needs a compiler, so the build starts again from nothing")
    arguments = without_native(arguments, env.get("KILN_BUILD_GPU", ""))
    command = [compiler, *adjusted(compiler, arguments, env["KILN_NVCC_THREADS"])]
    if "-c" in arguments and "CCACHE_DIR" in env and shutil.which("ccache"):
        command.insert(0, "ccache")
    status = subprocess.call(command, close_fds=False)
    if marker and status == 0:
        with open(marker, "w") as file:
            file.write(compiler)
    if status in (-signal.SIGKILL, 128 + signal.SIGKILL):
        print(KILLED, file=sys.stderr)
    sys.exit(status if status >= 0 else 128 - status)


if __name__ == "__main__":
    main()
