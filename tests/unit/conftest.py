import re
import tempfile
from pathlib import Path

import certifi
import pytest


@pytest.fixture(scope="session")
def caches(tmp_path_factory):
    return tmp_path_factory.mktemp("caches")


@pytest.fixture(autouse=True)
def private_cache(caches, monkeypatch):
    # pytest's own `mktemp` lists all earlier folders to number the next, which adds up over thousands of tests.
    monkeypatch.setenv("KILN_CACHE", tempfile.mkdtemp(dir=caches))


@pytest.fixture(scope="session")
def one_certificate(tmp_path_factory):
    first = re.search(r"-+BEGIN CERTIFICATE.*?END CERTIFICATE-+", Path(certifi.where()).read_text("utf-8"), re.DOTALL)
    (file := tmp_path_factory.mktemp("certificates") / "one.pem").write_text(first[0])
    return file


@pytest.fixture(autouse=True)
def small_trust_store(one_certificate, monkeypatch):
    """Spare each HTTP client the parsing of every public authority's certificate. No unit test uses the network."""
    monkeypatch.setenv("SSL_CERT_FILE", str(one_certificate))
