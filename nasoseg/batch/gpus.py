"""One GPU a worker, agreed among the workers of a machine through lock files."""

import getpass
import os
import tempfile
from functools import cache
from pathlib import Path

from filelock import BaseFileLock, FileLock

from nasoseg.devices import choose_device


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
