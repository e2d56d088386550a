"""Lets tests set variables while a worker's native threads read them.

glibc's `setenv` may free the array that `getenv` is walking on another thread, which crashes the process.
"""

import ctypes
import os
import sys
from collections import deque

_recent = deque(maxlen=500)  # arrays that a reader may still be walking
_entries = {}  # never freed, as `getenv` returns pointers into them


def make_changes_atomic():
    if sys.platform == "linux":
        os.putenv = lambda name, value: _publish({**os.environb, os.fsencode(name): os.fsencode(value)})
        os.unsetenv = lambda name: _publish({k: v for k, v in os.environb.items() if k != os.fsencode(name)})


def _publish(variables):
    entries = [_entries.setdefault(entry, entry) for entry in map(b"=".join, variables.items())]
    _recent.append(array := (ctypes.c_char_p * (len(entries) + 1))(*entries))
    ctypes.c_void_p.in_dll(ctypes.CDLL(None), "environ").value = ctypes.addressof(array)
