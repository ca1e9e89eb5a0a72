"""`kiln test --on ssh://` where the remote has an engine. Podman, with a store of its own, is one that starts empty."""

import os
import subprocess

import pytest

from helpers.parts import require, require_engine, require_root
from helpers.projects import kiln, receipt, write
from helpers.registry import running_registry
from helpers.remotes import device_tests, make_project, outcomes, started
from helpers.servers import wait_until
from helpers.sshd import sshd

CONTAINERS = """
    [containers]
    default_ulimits = ["nofile=1024:1024", "nproc=1024:1024"]
    netns = "host"
    [engine]
    runtime = "runc"
    cgroup_manager = "cgroupfs"
    events_logger = "file"
"""


@pytest.fixture
def project(tmp_path, locked_project):
    return make_project(tmp_path / "my project", locked_project)


@pytest.fixture
def server(tmp_path, tmp_path_factory):
    require("podman", "runc")
    require_root()
    folder = tmp_path_factory.mktemp("podman")
    storage = f'[storage]\ndriver = "overlay"\ngraphroot = "{folder}/store"\nrunroot = "{folder}/run"\n'
    write(folder, {"containers.conf": CONTAINERS, "storage.conf": storage, "registries.conf": ""})
    env = {
        "DOCKER_HOST": f"unix://{folder}/none",
        "CONTAINERS_CONF": str(folder / "containers.conf"),
        "CONTAINERS_STORAGE_CONF": str(folder / "storage.conf"),
        "CONTAINERS_REGISTRIES_CONF": str(folder / "registries.conf"),
    }

    def podman(*arguments):
        return subprocess.run(["podman", *arguments], env={**os.environ, **env}, capture_output=True, text=True).stdout

    with sshd(tmp_path / "sshd", env=env) as running:
        running.podman, running.registries = podman, folder / "registries.conf"
        yield running
    podman("rmi", "--all", "--force")


def test_image_is_sent_once_with_no_engine_here_and_ctrl_c_leaves_no_container(project, server, tmp_path):
    test = ("test", "gpu", "--on", server.url, "--runtime", "env")
    env = {**server.env, "DOCKER_HOST": f"unix://{tmp_path}/none"}
    device_tests(project, f"def test_inside(): assert not os.path.exists({str(server.home)!r})")
    assert "sending image" in kiln(project, *test, env=env).output
    found = receipt(project, "gpu")
    assert (found["runtime"], found["build"]["runtime"], found["drift"]) == ("docker", "env", [])
    assert found["image"]["id"] in server.podman("images", "--no-trunc")

    device_tests(project, "def test_waits(): print('now waiting'); time.sleep(600)")
    with started(project, *test, env=env) as process:
        wait_until(lambda: "now waiting" in process.log.read_text(), "the test", 300)
        assert server.podman("ps", "--quiet")
        process.terminate()
        process.wait(120)
    assert "sending image" not in process.log.read_text() and outcomes(project) == ["interrupted"]
    assert not server.podman("ps", "--all", "--quiet")


def test_remote_pass_proves_the_image_which_a_remote_then_pulls_by_digest(project, server, tmp_path):
    require_engine()
    test = ("test", "gpu", "--on", server.url, "--runtime", "docker")
    assert "sending image" in kiln(project, *test, env=server.env).output
    image = receipt(project, "gpu")["image"]
    server.podman("rmi", "--all", "--force")
    with running_registry(tmp_path / "registry") as registry:
        server.registries.write_text(f'[[registry]]\nlocation = "{registry}"\ninsecure = true\n')
        kiln(project, "publish", "gpu", "--registry", registry)
        output = kiln(project, *test, env={**server.env, "KILN_REGISTRY": registry}).output
    assert f"pulls {registry}/gpu@sha256:" in output and "sending image" not in output
    assert receipt(project, "gpu")["image"] == image
