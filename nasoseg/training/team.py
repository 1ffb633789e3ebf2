"""Several processes training one model under torchrun. With one process, each function does nothing."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path

import torch
from torch import distributed, nn

from nasoseg.devices import choose_device

# The others wait while the leader downloads and checks a cohort.
_PATIENCE = timedelta(days=1)


@contextmanager
def joined(wanted_device: str) -> Iterator[str]:
    """Meet the other processes, and yield this one's own device."""
    if int(os.environ.get("WORLD_SIZE", 1)) == 1 or not distributed.is_torchelastic_launched():
        yield choose_device(wanted_device)
        return
    card = int(os.environ["LOCAL_RANK"])
    if (device := choose_device(wanted_device, lambda count: card)) == "cuda":
        device = f"cuda:{card}"
    distributed.init_process_group("nccl" if device.startswith("cuda") else "gloo", timeout=_PATIENCE)
    try:
        yield device
    finally:
        distributed.destroy_process_group()


def rank() -> int:
    return distributed.get_rank() if _is_joined() else 0


def is_leader() -> bool:
    """Only the leader writes and reports."""
    return rank() == 0


@contextmanager
def in_step() -> Iterator[None]:
    """No process enters the block before all are there, or leaves it before all are done."""
    if _is_joined():
        distributed.barrier()
    yield
    if _is_joined():
        distributed.barrier()


def leaders(value: float, device: torch.device) -> float:
    """The leader's `value`, for decisions on which the processes must not differ."""
    if not _is_joined():
        return value
    distributed.broadcast(shared := torch.tensor(value, dtype=torch.float64, device=device), 0)
    return float(shared)


def leaders_path(path: Path) -> Path:
    shared = [path]
    if _is_joined():
        distributed.broadcast_object_list(shared)
    return shared[0]


def average_gradients(network: nn.Module) -> None:
    """One message a step: the networks are small."""
    if not _is_joined():
        return
    gradients = [parameter.grad for parameter in network.parameters() if parameter.grad is not None]
    packed = torch.cat([gradient.flatten() for gradient in gradients]) / distributed.get_world_size()
    distributed.all_reduce(packed)
    for gradient, mean in zip(gradients, packed.split([one.numel() for one in gradients]), strict=True):
        gradient.copy_(mean.view_as(gradient))


def _is_joined() -> bool:
    return distributed.is_available() and distributed.is_initialized()
