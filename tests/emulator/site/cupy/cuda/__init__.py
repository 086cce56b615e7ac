from cupy.cuda import memory, nvrtc, runtime
from cupy.cuda.device import Device
from cupy.cuda.stream import Event, Stream, get_current_stream, get_elapsed_time

__all__ = [
    "Device",
    "Event",
    "Stream",
    "get_current_stream",
    "get_elapsed_time",
    "memory",
    "nvrtc",
    "runtime",
]
