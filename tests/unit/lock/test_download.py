import http.server
import os
import random

import pytest
import tenacity

from helpers.servers import http_server
from kernelkiln.core import digest
from kernelkiln.core.errors import InfrastructureError
from kernelkiln.lock import download, verified
from kernelkiln.lock.model import Package

CONTENT = random.Random(0).randbytes(300_000)
PACKAGE = Package(name="p", version="1", file="p.whl", size=len(CONTENT), sha256=digest.of_bytes(CONTENT))


@pytest.fixture
def fetch(tmp_path, monkeypatch):
    """Downloads from a server that acts out a script, and returns the offsets that it was asked for."""
    monkeypatch.setattr(tenacity, "wait_exponential", lambda **_: tenacity.wait_none())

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


@pytest.fixture
def large(tmp_path):
    """A large download that has been checked, and its hash."""
    (tmp_path / "large.whl").write_bytes(bytes(10_000_000))
    sha256 = digest.of_file(tmp_path / "large.whl")
    assert verified.is_intact(tmp_path / "large.whl", sha256)
    return tmp_path / "large.whl", sha256


def test_a_large_download_is_hashed_once(large, monkeypatch):
    monkeypatch.setattr(digest, "of_file", lambda path: pytest.fail("hashed again"))
    assert verified.is_intact(*large)


def test_a_large_download_that_was_touched_is_hashed_again(large):
    file, sha256 = large
    assert not verified.is_intact(file, "0" * 64)
    with file.open("r+b") as opened:
        opened.write(b"x")
    assert not verified.is_intact(file, sha256)
    file.write_bytes(bytes(10_000_000))
    assert verified.is_intact(file, sha256)


def test_a_file_put_in_a_downloads_place_with_its_times_is_not_trusted(large):
    file, sha256 = large
    other = file.with_name("other")
    other.write_bytes(b"x" * 10_000_000)
    os.utime(other, ns=(file.stat().st_atime_ns, file.stat().st_mtime_ns))
    other.replace(file)
    assert not verified.is_intact(file, sha256)
