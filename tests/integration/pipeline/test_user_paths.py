"""A failed run names the user's files, and prints a command that repeats the failure."""

import re
import subprocess
import sys
from pathlib import Path

from helpers.projects import edit, kiln, receipt, write

TESTS = """
    import pytest, tiny
    @pytest.mark.parametrize("word", ["fine", "it's $(bad)"])
    def test_word(word):
        assert word == "fine" or tiny.answer()
"""


def repeat(folder, result):
    (line,) = re.findall(r"^  repeat: (.*)", result.stdout, re.MULTILINE)
    script = f"PATH={Path(sys.executable).parent}:$PATH; {line}"
    return line, subprocess.run(["bash", "-c", script], cwd=folder, capture_output=True, text=True)


def test_a_compile_error_names_the_users_file(project_without_engine):
    project = project_without_engine
    edit(project / "setup.py", '["c.c"]', '["c.c"], include_dirs=[__import__("os").path.abspath("include")]')
    write(project, {"include/bad.h": "int bad = ;\n"})
    edit(project / "c.c", "<Python.h>", "<bad.h>")
    result = kiln(project.parent, "check", "cpu", "-f", "my project/matrix.yaml", "--runtime", "env", expect=1)
    log = (project / "out/cpu/build.log").read_text()
    for text in (result.stdout, receipt(project)["reason"], log):
        assert "my project/include/bad.h:1:11: error" in text and "/kiln/work/src" not in text
    assert "In file included from my project/c.c:1" in log
    assert "  repeat: kiln build cpu -f 'my project/matrix.yaml' --runtime env\n" in result.stdout


def test_a_traceback_names_the_users_files_and_the_command_repeats_the_failed_test(pure_project):
    edit(pure_project / "tiny/__init__.py", "return 42", "return 42 // 0")
    write(pure_project, {"tests/test_tiny.py": TESTS})
    result = kiln(pure_project, "check", "cpu", "--runtime", "docker", "--", "--tb=native", expect=1)
    for text in (result.stderr, (pure_project / "out/cpu/suite-unit.log").read_text()):
        assert 'File "tiny/__init__.py", line 2' in text and 'File "tests/test_tiny.py", line 4' in text
    reported = kiln(pure_project, "report").stdout
    line, again = repeat(pure_project, result)
    assert line.endswith(" --tb=native")
    assert f"\n  repeat: {line}\n" in reported
    assert again.returncode == 1 and "suite unit: 0 passed, 1 failed" in again.stdout
