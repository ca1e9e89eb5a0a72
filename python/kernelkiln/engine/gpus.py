"""Passing this machine's GPUs to a container."""

import os
from pathlib import Path
from typing import Any

_NODES = {"nvidia": ("nvidiactl", "dxg"), "amd": ("kfd",)}
# NCCL pins pages.
_FOR_NCCL = {"Ulimits": [{"Name": "memlock", "Soft": -1, "Hard": -1}]}


def has_driver(vendor: str, dev: Path = Path("/dev")) -> bool:
    return any((dev / node).exists() for node in _NODES[vendor])


def host_config(vendor: str, *, podman: bool, rootless: bool, dev: Path = Path("/dev")) -> dict[str, Any]:
    """Additions to a container's HostConfig. None without a driver: the probe inside then says so."""
    if not has_driver(vendor, dev):
        return {}
    config: dict[str, Any] = {} if rootless else dict(_FOR_NCCL)
    if vendor == "amd":
        nodes = [dev / "kfd", *sorted((dev / "dri").glob("renderD*"))]
        groups = ["keep-groups"] if podman and rootless else sorted({str(node.stat().st_gid) for node in nodes})
        return config | {"Devices": [_device(str(node)) for node in nodes], "GroupAdd": groups}
    # A scheduler or a user may have set some GPUs aside for us.
    chosen = os.environ.get("CUDA_VISIBLE_DEVICES")
    ids = None if chosen is None else [part for part in chosen.split(",") if part and part != "-1"]
    if ids == []:
        return {}
    if podman:
        return config | {"Devices": [_device(f"nvidia.com/gpu={name}") for name in ids or ["all"]]}
    request = {"Driver": "", "Capabilities": [["gpu"]], **({"DeviceIDs": ids} if ids else {"Count": -1})}
    return config | {"DeviceRequests": [request]}


def _device(path: str) -> dict[str, str]:
    if not path.startswith("/"):
        return {"PathOnHost": path, "PathInContainer": "", "CgroupPermissions": ""}
    return {"PathOnHost": path, "PathInContainer": path, "CgroupPermissions": "rwm"}
