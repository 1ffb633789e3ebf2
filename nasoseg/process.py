"""Settings for a whole process. Only the program and its own workers make them; the library never does."""

import ctypes
import gc
import logging
import os
import platform
import sys
import threading
import warnings
from importlib import import_module

_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4


def tune_process(*, reads_scans: bool = True) -> None:
    """Call this before NumPy and torch are imported."""
    # GNU OpenMP's threads spin for long, which makes the networks many times slower once another program takes a core.
    # Sleeping at once halves their speed on an idle machine. A short spin costs little in either.
    if "OMP_WAIT_POLICY" not in os.environ:
        os.environ.setdefault("GOMP_SPINCOUNT", "5000")
    # OpenBLAS's threads otherwise spin for 2²⁸ cycles after each product, on the cores that `in_threads` needs.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "18")
    # Imports make many lasting objects, which the collector would scan again and again.
    gc.set_threshold(50_000)
    # Hospital files bend the standards in many harmless ways, and these libraries remark on each.
    warnings.filterwarnings("ignore", module=r"pydicom(\.|$)")
    for name in ("nibabel.global", "distributed"):
        logging.getLogger(name).setLevel(logging.CRITICAL + 1)
    # glibc returns each large array to the kernel, and faulting the pages back in costs more than the arithmetic.
    if libc := _glibc():
        libc.mallopt(_M_MMAP_MAX, 0)
        libc.mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)
    if reads_scans and "pydicom" not in sys.modules and threading.active_count() == 1:
        # nibabel imports pydicom for a rare header extension, which takes twice as long as the rest of it.
        # Python takes a module that is None here to be absent.
        sys.modules["pydicom"] = None  # type: ignore[assignment]
        try:
            import_module("nibabel")
        finally:
            del sys.modules["pydicom"]


def return_freed_memory() -> None:
    """Freed memory is kept for speed within a case. Kept across cases of differing size, it fragments and grows."""
    if libc := _glibc():
        libc.malloc_trim(0)


def _glibc() -> ctypes.CDLL | None:
    return ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None
