"""The native side of one device: its memory, and the means to stop it."""

from __future__ import annotations

import ctypes
import os
import sys
import weakref
from functools import cache
from pathlib import Path

from ..errors import RunError

# The statuses of cpp/runtime/Device.cpp. 0 is success, and a positive one a failed check's number.
STOPPED, OUT_OF_MEMORY, OUT_OF_STACK = -1, -2, -3


@cache
def library_path() -> str:
    """The support library. An editable install keeps it apart from the sources."""
    for folder in sys.modules[__name__.rpartition(".")[0]].__path__:
        path = Path(folder, "libmesh_runtime.so")
        if path.exists():
            return str(path)
    raise RunError("libmesh_runtime.so is missing from this installation of mlir-mesh")


@cache
def _library() -> ctypes.CDLL:
    library = ctypes.CDLL(library_path())
    pointer = ctypes.c_void_p
    library.mesh_device_create.argtypes = [ctypes.c_int64, ctypes.c_size_t, ctypes.c_bool]
    library.mesh_device_create.restype = pointer
    library.mesh_device_destroy.argtypes = [pointer]
    library.mesh_device_set_stop.argtypes = [pointer, ctypes.c_bool]
    library.mesh_device_run.argtypes = [pointer, pointer, pointer]
    library.mesh_device_run.restype = ctypes.c_int64
    return library


def memory_limit() -> int:
    """The bytes for all devices on this machine. The other half is for the caller's arrays."""
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // 2


class Device:
    """Runs compiled code on the calling thread, within `budget` bytes of memory."""

    def __init__(self, index: int, budget: int, poison: bool) -> None:
        self.index = index
        self.budget = budget
        self._handle = _library().mesh_device_create(index, budget, poison)
        # At exit, an interrupted call may still be running in the device's memory.
        weakref.finalize(self, _library().mesh_device_destroy, self._handle).atexit = False

    def run(self, entry: int, arguments: int) -> int:
        """Calls a packed entry point, frees all that it allocated, and returns its status."""
        return int(_library().mesh_device_run(self._handle, entry, arguments))

    def set_stop(self, stop: bool) -> None:
        """While this is set, compiled code ends at its next poll. Any thread may call it."""
        _library().mesh_device_set_stop(self._handle, stop)
