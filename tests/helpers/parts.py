"""Real programs that tests need. In CI a missing one fails the test; elsewhere the test is named and left out."""

import functools
import os
import shutil
import subprocess

import pytest


def missing(what):
    if os.environ.get("CI"):
        pytest.fail(f"CI must have {what}")
    pytest.skip(f"left out for want of {what}")


def require(*programs):
    for program in programs:
        if not shutil.which(program, path=f"{os.environ['PATH']}:/usr/sbin:/sbin"):
            missing(program)


@functools.cache
def _engine_answers():
    return bool(shutil.which("docker")) and subprocess.run(["docker", "info"], capture_output=True).returncode == 0


def require_engine():
    if not _engine_answers():
        missing("a Docker engine")


def require_root():
    if os.getuid() != 0:
        missing("root, to mount or to make a base image")
