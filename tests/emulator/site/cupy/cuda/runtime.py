import threading

from tests.emulator.controls import settings
from tests.emulator.kernel import DEFAULT_SHARED, MAX_THREADS

__all__ = [
    "CUDARuntimeError",
    "driverGetVersion",
    "getDevice",
    "getDeviceCount",
    "getDeviceProperties",
    "runtimeGetVersion",
]

_MESSAGES = {
    35: "cudaErrorInsufficientDriver: CUDA driver version is insufficient for CUDA runtime version",
    101: "cudaErrorInvalidDevice: invalid device ordinal",
    400: "cudaErrorInvalidResourceHandle: invalid resource handle",
    600: "cudaErrorNotReady: device not ready",
}


class CUDARuntimeError(RuntimeError):
    def __init__(self, status):
        super().__init__(status)
        self.status = status

    def __str__(self):
        return _MESSAGES.get(self.status, f"CUDA error {self.status}")


class _Current(threading.local):
    def __init__(self):
        self.devices = [0]  # a stack, pushed by `with Device(...)`


_current = _Current()


def _require_device(device):
    if not 0 <= device < getDeviceCount():
        raise CUDARuntimeError(101)


def getDeviceCount():
    if not settings.device_count:
        raise CUDARuntimeError(35)
    return settings.device_count


def getDevice():
    getDeviceCount()
    return _current.devices[-1]


def getDeviceProperties(device):
    _require_device(device)
    model = settings.model
    return {
        "name": model.name.encode(),
        "major": model.compute_capability[0],
        "minor": model.compute_capability[1],
        "totalGlobalMem": model.total_memory,
        "multiProcessorCount": model.multiprocessors,
        "sharedMemPerBlock": DEFAULT_SHARED,
        "sharedMemPerBlockOptin": model.shared_ceiling,
        # From sm_80 on, the system keeps 1 KB of each block's share.
        "sharedMemPerMultiprocessor": model.shared_ceiling
        + (1024 if model.compute_capability >= (8, 0) else 0),
        "maxThreadsPerBlock": MAX_THREADS,
        "maxThreadsPerMultiProcessor": model.threads_per_multiprocessor,
        "regsPerMultiprocessor": 65536,
        "l2CacheSize": 4 << 20,
        "warpSize": 32,
    }


def driverGetVersion():
    return 13000 if settings.device_count else 0


def runtimeGetVersion():
    return 13000
