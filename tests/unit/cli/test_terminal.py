"""What reaches the terminal: no traceback for Ctrl-C, and no escape code from a test."""

import json
import subprocess
import sys

import pytest

from helpers.bundles import PASSING, make_bundle, suite
from kernelkiln.core.progress import Progress
from kernelkiln.guest.formats.text import printable

# Sends the signal when the named module is about to be imported, and then starts the program.
INTERRUPT = """
import os, runpy, signal, sys
signal.signal(signal.SIGINT, signal.default_int_handler)
def hook(event, arguments):
    if event == "import" and arguments[0] == {module!r}:
        {action}
sys.addaudithook(hook)
{start}
"""
SEND = "os.kill(os.getpid(), signal.SIGINT)"
DISGUISE = f"try: {SEND}\n        except KeyboardInterrupt: raise ImportError('native code failed')"
FAIL_TO_CLEAN_UP = f"try: {SEND}\n        finally: os.rmdir('')"
KILN = "from kernelkiln.cli import main; main()"
NOISY = r"""
import pytest
CODES = "\x1b[2J\x1b]0;title\x07\r\x9b31m"
def test_fails():
    print(CODES)
    raise ValueError("before" + CODES.replace("\r", "") + "after")
def test_skips():
    pytest.skip(CODES)
"""


@pytest.mark.parametrize(
    ("module", "action"),
    [
        ("kernelkiln.core.errors", SEND),
        ("typer", SEND),
        ("pydantic", SEND),
        ("kernelkiln.audit.report", DISGUISE),
        ("kernelkiln.audit.report", FAIL_TO_CLEAN_UP),
    ],
)
def test_ctrl_c_during_an_import_ends_kiln_quietly(module, action):
    program = INTERRUPT.format(module=module, action=action, start=KILN)
    done = subprocess.run([sys.executable, "-c", program, "audit", "x.whl"], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (130, "")


def test_ctrl_c_during_an_import_ends_a_bundle_quietly(tmp_path):
    bundle = make_bundle(tmp_path, {"test_a.py": PASSING}, {"a": suite("test_a.py")})
    start = f"runpy.run_path({str(bundle)!r}, run_name='__main__')"
    program = INTERRUPT.format(module="kiln_runner.runner.session", action=SEND, start=start)
    done = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (130, "")


@pytest.mark.parametrize(
    "codes", ["\x1b[1;31m", "\x1b[?25l", "\x1b]0;title\x07", "\x1b]8;;link\x1b\\", "\x9b2J", "\r\b\a", "\u202e", "\x1b"]
)
def test_control_codes_are_removed_and_text_stays(codes, capsys):
    assert printable(f"é\t{codes}\n中") == "é\t\n中"
    Progress("t").note(f"a{codes} b")
    assert capsys.readouterr().err == "[t] a b\n"


def test_a_tests_escape_codes_stay_in_its_log(tmp_path):
    bundle = make_bundle(tmp_path, {"test_a.py": NOISY}, {"a": suite("test_a.py", args=["-s"])})
    shown = subprocess.run([sys.executable, bundle], cwd=tmp_path, capture_output=True).stdout.decode()
    receipt = json.loads((tmp_path / "out/t/receipt.json").read_text())
    assert "ValueError: beforeafter" in receipt["reason"]
    assert "ValueError: beforeafter" in shown
    assert shown.replace("\n", "").isprintable()
    assert "\\u001b" not in json.dumps(receipt)
    assert b"\x1b[2J" in (tmp_path / "out/t/suite-a.log").read_bytes()
