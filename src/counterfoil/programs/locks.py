"""File locks between processes. The system frees them when the holder dies, so none goes stale."""

import fcntl
from typing import IO


def try_lock(file: IO[str]) -> bool:
    """Take the lock until `file` is closed. False if someone else holds it."""
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
