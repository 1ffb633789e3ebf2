"""Choosing where the networks run, without importing torch on a machine that can have no GPU."""

import ctypes
import errno
import getpass
import logging
import os
import platform
import re
import tempfile
import warnings
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path

from filelock import BaseFileLock, FileLock

from nasoseg.errors import UserError

_OUT_OF_MEMORY = re.compile("out of memory|allocate memory|not enough memory|bad_alloc|ALLOC_FAILED", re.IGNORECASE)

_log = logging.getLogger(__name__)


def choose_device(name: str = "auto", own_card: Callable[[int], int] | None = None) -> str:
    """A GPU counts only once it has run a kernel. `own_card` picks this process's from the number of CUDA cards."""
    if name != "cpu":
        for kind in _likely_gpus() if name == "auto" else [name]:
            if kind == "cuda" and own_card and (count := gpu_count(kind)) > 1:
                import torch

                torch.cuda.set_device(own_card(count))
            if not (fault := _fault_of(kind)):
                _tell_once(f"Using {device_name(kind)}.")
                return kind
            if name != "auto":
                raise UserError(f"`device` {name}", f"{fault}; use `device` cpu.")
            _tell_once(f"Using the CPU, as {fault}.")
    return "cpu"


def device_name(device: str) -> str:
    if not device.startswith("cuda"):
        return "the CPU" if device == "cpu" else "Apple's GPU (mps)"
    import torch

    return f"{torch.cuda.get_device_name()} (cuda)"


def gpu_count(device: str) -> int:
    if device != "cuda":
        return int(device == "mps")
    import torch

    return torch.cuda.device_count()


def is_out_of_memory(error: BaseException) -> bool:
    """torch and ONNX Runtime have no one type for it."""
    if isinstance(error, OSError):
        return error.errno == errno.ENOMEM
    return type(error).__name__.endswith("MemoryError") or bool(_OUT_OF_MEMORY.search(str(error)))


@cache
def _tell_once(message: str) -> None:
    _log.info(message)


def _likely_gpus() -> list[str]:
    """The kinds whose driver is here. torch calls AMD's GPUs cuda too."""
    if platform.system() == "Darwin":
        return ["mps"]
    with suppress(OSError):
        ctypes.CDLL("nvcuda.dll" if os.name == "nt" else "libcuda.so.1")
        return ["cuda"]
    return ["cuda"] if os.access("/dev/kfd", os.R_OK) else []


@cache
def _fault_of(kind: str) -> str | None:
    """torch calls a card available even if this build has no kernels for it, or another program fills it."""
    import torch

    with warnings.catch_warnings(action="ignore"):
        if not (torch.cuda.is_available() if kind == "cuda" else torch.backends.mps.is_available()):
            return f"the installed torch finds no {kind} device here"
        try:
            ones = torch.ones(1, 1, 8, 8, device=kind)
            torch.conv2d(ones, ones).item()
        except RuntimeError as error:
            if is_out_of_memory(error):
                return "the GPU has no memory free"
            cause = str(error).partition("\n")[0][:100].rstrip(".")
            return f"torch {torch.__version__} cannot run on this GPU ({cause}) and needs another build for it"
    return None


def own_device(name: str) -> str:
    return choose_device(name, own_slot)


def own_slot(count: int) -> int:
    """The first of `count` slots that no living process holds; if all are held, they are shared."""
    held = _claim(count)
    return held[0] if held else os.getpid() % count


@cache  # keeps the lock for the life of the process
def _claim(count: int) -> tuple[int, BaseFileLock] | None:
    for slot in range(count):
        lock = FileLock(Path(tempfile.gettempdir(), f"nasoseg-{getpass.getuser()}-gpu{slot}.lock"), thread_local=False)
        try:
            lock.acquire(blocking=False)
        except OSError:
            continue
        return slot, lock
    return None
