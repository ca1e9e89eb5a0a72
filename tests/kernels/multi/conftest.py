"""These tests run once on every rank, under torchrun or mpirun. MULTI_DEVICE is `cpu` for gloo or `cuda` for NCCL."""

import datetime
import os
from collections.abc import Iterator

import pytest
import torch
import torch.distributed as dist


@pytest.fixture(scope="session", autouse=True)
def device() -> Iterator[torch.device]:
    # Stated by the suite and not asked of torch, so that a GPU suite cannot pass on the CPU.
    on_gpu = {"cpu": False, "cuda": True}[os.environ["MULTI_DEVICE"]]
    own = torch.device("cuda", int(os.environ["LOCAL_RANK"])) if on_gpu else torch.device("cpu")
    if on_gpu:
        torch.cuda.set_device(own)
    patience = datetime.timedelta(minutes=3)
    dist.init_process_group("nccl" if on_gpu else "gloo", timeout=patience, device_id=own if on_gpu else None)
    yield own
    dist.destroy_process_group()


@pytest.fixture
def rank() -> int:
    return dist.get_rank()


@pytest.fixture
def ranks() -> int:
    return dist.get_world_size()
