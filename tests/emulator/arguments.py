"""Packs launch arguments as CuPy does, and checks them against the kernel as CuPy does not."""

import ctypes
from dataclasses import dataclass

import numpy as np

from tests.emulator.errors import LaunchError

_PYTHON_SCALARS = {bool: np.bool_, int: np.int64, float: np.float64}


class Parameter(ctypes.Structure):
    _fields_ = tuple((name, ctypes.c_int) for name in ("is_pointer", "kind", "size", "bytes"))

    def __str__(self) -> str:
        if chr(self.kind) == "V":
            return "a pointer" if self.is_pointer else f"a struct of {self.bytes} bytes"
        element = np.dtype(f"{chr(self.kind)}{self.size}").name
        if self.is_pointer:
            return f"a pointer to {element}"
        return element if self.size == self.bytes else f"{self.bytes // self.size} x {element}"


@dataclass(frozen=True)
class DevicePointer:
    address: int
    dtype: np.dtype | None = None


def pack(value: object, parameter: Parameter, label: str) -> bytes:
    if value is None:
        value = DevicePointer(0)
    if isinstance(value, DevicePointer):
        if not (parameter.is_pointer and _may_point_to(parameter, value.dtype)):
            given = "a pointer" if value.dtype is None else f"an array of {value.dtype}"
            raise LaunchError(f"{label} must be {parameter}, not {given}")
        return np.uint64(value.address).tobytes()
    python_type = _PYTHON_SCALARS.get(type(value))
    scalar = python_type(value) if python_type else value
    if not isinstance(scalar, np.generic | np.ndarray) or scalar.size != 1:
        raise TypeError(f"Unsupported type {type(value)} for {label}")
    if not _may_hold(parameter, scalar.dtype):
        origin = f" (a Python {type(value).__name__})" if python_type else ""
        given = f"{scalar.dtype}{origin} of {scalar.dtype.itemsize} bytes"
        raise LaunchError(f"{label} must be {parameter}, not {given}")
    return scalar.tobytes()


def _may_point_to(parameter: Parameter, dtype: np.dtype | None) -> bool:
    kind = chr(parameter.kind)
    if dtype is None or kind == "V":
        return True
    if kind == "f":
        return dtype.kind == "f" and dtype.itemsize == parameter.size
    # Unsigned words also carry packed bytes and halves.
    if kind == "u" and dtype.itemsize <= min(2, parameter.size):
        return True
    return dtype.kind in "iub" and dtype.itemsize == parameter.size


def _may_hold(parameter: Parameter, dtype: np.dtype) -> bool:
    kind = chr(parameter.kind)
    if dtype.itemsize != parameter.bytes:
        return False
    if parameter.is_pointer:
        return dtype == np.uint64
    if kind == "V" or parameter.size != parameter.bytes:
        return dtype.kind == "V"
    return dtype.kind in ("iu" if kind in "iu" else kind)
