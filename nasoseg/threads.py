"""How many threads work, and how they wait for each other."""

import os
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

_LIMITING = threading.Lock()
_limits: list[Any] = []


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def thread_count() -> int:
    """One a core, unless OMP_NUM_THREADS says otherwise, as it does in a batch's workers."""
    limit = os.environ.get("OMP_NUM_THREADS", "")
    return int(limit) if limit.isdecimal() and int(limit) else usable_cores()


def in_threads[Item, Answer](function: Callable[[Item], Answer], items: Iterable[Item]) -> list[Answer]:
    """`map`, for work that spends its time in NumPy. Of several errors, the earliest item's is raised."""
    from concurrent.futures import ThreadPoolExecutor

    items = list(items)
    if (count := min(thread_count(), len(items))) < 2:
        return list(map(function, items))
    # The matrix products' own threads would compete with these.
    with _one_blas_thread(), ThreadPoolExecutor(count) as pool:
        return list(pool.map(function, items))


@contextmanager
def _one_blas_thread() -> Iterator[None]:
    """The first thread to come sets the limit and the last to leave lifts it, or it could stay for good."""
    with _LIMITING:
        _limits.append(_limits[0] if _limits else _thread_pools().limit(limits=1, user_api="blas"))
    try:
        yield
    finally:
        with _LIMITING:
            limit = _limits.pop()
            if not _limits:
                limit.restore_original_limits()


@cache
def _thread_pools() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()
