import http.server
import random

import pytest

from helpers.servers import http_server
from kernelkiln import digest
from kernelkiln.errors import InfrastructureError
from kernelkiln.lock import download
from kernelkiln.lock.model import Package

CONTENT = random.Random(0).randbytes(300_000)
PACKAGE = Package(name="p", version="1", file="p.whl", size=len(CONTENT), sha256=digest.of_bytes(CONTENT))


@pytest.fixture
def fetch(tmp_path):
    """Downloads from a server that acts out a script, and returns the offsets that it was asked for."""

    def fetch(*script):
        acts, offsets = iter(script), []

        class Handler(http.server.BaseHTTPRequestHandler):
            def do_GET(self):
                act = next(acts)
                start = int(self.headers.get("Range", "bytes=0-")[6:-1])
                offsets.append(start)
                if isinstance(act, int):
                    return self.send_error(act)
                start = 0 if act == "ignore range" else start
                body = (CONTENT[::-1] if act == "wrong" else CONTENT)[start:]
                self.send_response(206 if start else 200)
                self.send_header("Content-Length", str(len(body)))
                self.end_headers()
                self.wfile.write(body[:100_000] if act == "cut" else body)

        with http_server(Handler) as url, download.client() as client:
            url = url.replace("//", "//user:secret@")
            download.download(client, f"{url}/p.whl", PACKAGE, tmp_path / "p.whl", lambda size: None)
        assert (tmp_path / "p.whl").read_bytes() == CONTENT
        return offsets

    return fetch


def test_a_cut_download_resumes_and_a_busy_server_is_retried(fetch):
    assert fetch("cut", 503, "cut", "whole") == [0, 100_000, 100_000, 200_000]


def test_a_server_may_ignore_the_range(fetch):
    assert fetch("cut", "ignore range") == [0, 100_000]


def test_a_wrong_hash_is_refused_and_nothing_is_kept(fetch, tmp_path):
    with pytest.raises(InfrastructureError, match=r"refused p\.whl") as raised:
        fetch("wrong")
    assert "secret" not in str(raised.value)
    assert list(tmp_path.iterdir()) == []


def test_a_missing_file_is_not_retried_and_the_next_run_resumes(fetch):
    with pytest.raises(InfrastructureError, match="HTTP 404"):
        fetch("cut", 404)
    assert fetch("whole") == [100_000]


@pytest.mark.parametrize(("name", "offsets"), [("p.whl", [0]), ("p.whl.part", [3, 0])])
def test_damage_in_the_cache_is_repaired(fetch, tmp_path, name, offsets):
    (tmp_path / name).write_bytes(b"bad")
    assert fetch("whole", "whole") == offsets
