import weakref

import numpy as np

from cupy.cuda import runtime
from tests.emulator import memory
from tests.emulator.controls import settings
from tests.emulator.memory import OutOfMemoryError

__all__ = ["MemoryPointer", "MemoryPool", "OutOfMemoryError"]

_pinned = weakref.WeakValueDictionary()  # by id, the arrays that own pinned memory


def _is_pinned(array):
    while isinstance(array.base, np.ndarray):
        array = array.base
    return _pinned.get(id(array)) is array


class MemoryPointer:
    """Made only by `ndarray.data`."""

    @classmethod
    def _into(cls, owner):
        pointer = cls()
        pointer._owner = owner
        return pointer

    @property
    def ptr(self):
        return self._owner._address


class MemoryPool:
    """Caches nothing, so `free_bytes` is always 0. Each call is about the current device."""

    def set_limit(self, size=None, fraction=None):
        if size is not None and fraction is not None:
            raise ValueError("size and fraction cannot be specified at one time")
        if fraction is not None:
            size = fraction * settings.model.total_memory
        memory.limits[runtime.getDevice()] = int(size or 0)

    def get_limit(self):
        return memory.limits[runtime.getDevice()]

    def used_bytes(self):
        return memory.used[runtime.getDevice()]

    def total_bytes(self):
        return self.used_bytes()

    def free_bytes(self):
        return 0

    def free_all_blocks(self, stream=None):
        runtime.getDevice()
