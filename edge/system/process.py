"""Process-wide settings and systemd notifications. The commands apply the settings; `import edge` does not."""

import atexit
import ctypes
import functools
import gc
import os
import socket
import warnings
from contextlib import suppress

_GC_THRESHOLD_OBJECTS = 50_000

# Parameters of mallopt(3), from malloc.h.
_M_TRIM_THRESHOLD = -1
_M_MMAP_THRESHOLD = -3
_M_ARENA_MAX = -8
_TRIM_THRESHOLD_BYTES = 128 * 2**20
_MMAP_THRESHOLD_BYTES = 32 * 2**20


@functools.cache
def configure_process() -> None:
    """Tune garbage collection, BLAS threads, warnings and malloc, once. Call it before NumPy is imported."""
    # Imports create many objects and little garbage. Collecting during them takes a sixth of a short command's time.
    gc.set_threshold(_GC_THRESHOLD_OBJECTS)
    atexit.register(gc.freeze)
    # Idle OpenBLAS threads spin, and the matrices here are too small to benefit from more threads.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Pillow warns about corrupt metadata and large photos. Corrupt pixel data still raises an exception.
    warnings.filterwarnings("ignore", module="PIL")
    _configure_malloc()


def _configure_malloc() -> None:
    """Make glibc reuse one 12 MP photo's memory for the next, in one arena. Page faults cost a third of decoding."""
    mallopt = getattr(ctypes.CDLL(None), "mallopt", None)
    if mallopt is None:
        return
    mallopt(_M_TRIM_THRESHOLD, _TRIM_THRESHOLD_BYTES)
    mallopt(_M_MMAP_THRESHOLD, _MMAP_THRESHOLD_BYTES)
    mallopt(_M_ARENA_MAX, 1)


def release_free_memory() -> None:
    """Return unused heap pages to the operating system, if the C library is glibc.

    Photos of many sizes fragment the heap, which would keep growing in a process that runs for months.
    """
    malloc_trim = getattr(ctypes.CDLL(None), "malloc_trim", None)
    if malloc_trim is not None:
        malloc_trim(0)


def notify_systemd(message: str) -> None:
    """Send an sd_notify `message`, such as "READY=1", if systemd started this process. Errors are ignored."""
    address = os.environ.get("NOTIFY_SOCKET")
    if not address:
        return
    if address.startswith("@"):  # a socket in the abstract namespace
        address = "\0" + address[1:]
    with suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as notify_socket:
        notify_socket.sendto(message.encode(), socket.MSG_DONTWAIT, address)
