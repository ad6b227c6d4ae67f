"""Advisory locks between processes, by flock(2). The kernel releases a lock however its holder exits."""

import fcntl
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

_RETRY_INTERVAL_SECONDS = 0.1


@contextmanager
def open_lock(path: Path) -> Iterator[int]:
    """Yield a descriptor of `path` for `acquire_lock`. Leaving the block closes it, which releases the lock.

    Args:
        path: An existing directory, or a file, which is created if it is missing.

    Raises:
        OSError: `path` cannot be opened or created.
    """
    flags = os.O_RDONLY if path.is_dir() else os.O_RDONLY | os.O_CREAT
    descriptor = os.open(path, flags, 0o666)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def acquire_lock(descriptor: int, *, shared: bool = False, timeout_seconds: float | None = None) -> bool:
    """Lock the open file `descriptor`, and return False if another holder still has it after the timeout.

    Args:
        descriptor: An open file or directory. A lock that it already holds is converted.
        shared: Whether to take a shared lock instead of an exclusive one.
        timeout_seconds: How long to keep retrying. With 0 there is one attempt, and with None there is no limit.
    """
    operation = fcntl.LOCK_SH if shared else fcntl.LOCK_EX
    if timeout_seconds is None:
        fcntl.flock(descriptor, operation)
        return True
    deadline = time.monotonic() + timeout_seconds
    while True:
        try:
            fcntl.flock(descriptor, operation | fcntl.LOCK_NB)
        except BlockingIOError:
            if time.monotonic() >= deadline:
                return False
            time.sleep(_RETRY_INTERVAL_SECONDS)
        else:
            return True


@contextmanager
def hold_lock(path: Path) -> Iterator[None]:
    """Wait for an exclusive lock on the file or directory `path`, and hold it during the `with` block.

    Raises:
        OSError: `path` cannot be opened or created.
    """
    with open_lock(path) as descriptor:
        acquire_lock(descriptor)
        yield
