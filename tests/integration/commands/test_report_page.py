"""The page of a real failing run, as headless Chromium sees it."""

import functools
import html
import http.server
import re
import shlex
import subprocess

from helpers.parts import require
from helpers.projects import kiln, receipt, write
from helpers.receipts import measured, save
from helpers.servers import http_server

MARKUP = "</pre><img src=/leak><script>document.title='ran'</script>"
TESTS = f"""
    import pytest

    @pytest.mark.parametrize("text", [{MARKUP!r}])
    def test_markup(text):
        print(text)
        pytest.fail(text)

    @pytest.mark.parametrize("size", [1, 2])
    def test_sizes(size):
        assert size == 1

    def test_later():
        pytest.skip({MARKUP!r})
"""
# A page around the report, which measures it once it is laid out.
FRAME = """
    <iframe src="report.html" width="400" onload="
      const page = contentDocument, all = query => [...page.querySelectorAll(query)];
      all('details').forEach(each => each.open = true);
      document.body.textContent = [
        page.title, 'foreign ' + all('img, script').length, 'overflow ' + (page.documentElement.scrollWidth > 400),
        'rings ' + all('.regression').filter(each => each.getBoundingClientRect().width > 5).length, page.body.innerText
      ].join('\\n')"></iframe>
"""


def test_the_page_shows_a_run_as_text_and_loads_nothing_else(project, tmp_path):
    require("chromium")
    kiln(project, "check", "cpu")
    (project / "out").rename(tmp_path / "baseline")
    write(project, {"tests/test_tiny.py": TESTS})
    kiln(project, "check", "cpu", expect=1)
    figures = save(tmp_path / "figures", *(measured(n, value, MARKUP) for n, value in enumerate([10, 10, 13])))
    site = write(tmp_path / "site", {"frame.html": FRAME})
    shown = kiln(project, "report", "out", figures, "--baseline", tmp_path / "baseline", "--html", site / "report.html")
    assert "1 regressed" in shown.stdout
    asked = []

    class Site(http.server.SimpleHTTPRequestHandler):
        def log_request(self, *arguments):
            asked.append(self.path)

    with http_server(functools.partial(Site, directory=site)) as url:
        alone = [
            "--disable-background-networking",
            "--no-proxy-server",
            "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
        ]
        command = ["chromium", "--headless", "--no-sandbox", f"--user-data-dir={tmp_path / 'profile'}", *alone]
        dumped = subprocess.run(
            [*command, "--dump-dom", f"{url}/frame.html"], capture_output=True, text=True, timeout=120
        )
    text = html.unescape(dumped.stdout)
    assert "kiln report\nforeign 0\noverflow false\nrings 1\n" in text, text + dumped.stderr
    assert set(asked) - {"/favicon.ico"} == {"/frame.html", "/report.html"}
    assert "cpu\tfailed\tCPU, docker\t2 failed, 1 passed, 1 skipped" in text
    assert f"unit: {MARKUP} (1)\ntests/test_tiny.py::test_later" in text
    assert "no longer collected (1)\ntests/test_tiny.py::test_answer" in text
    assert f"Captured stdout call -----------------------------\n{MARKUP}" in text
    assert "30% worse" in text and "suite unit" in text

    # The first command repeats both failures, and the second is that of the one test.
    commands = re.findall(r"^kiln (check .*test_sizes.*)$", text, re.MULTILINE)
    for command, failures in zip(commands, (2, 1), strict=True):
        kiln(project, *shlex.split(command), expect=1)
        unit = receipt(project)["suites"]["unit"]
        assert (unit["failed"], unit["passed"], unit["skipped"]) == (failures, 0, 0)
