"""Memory for the entries of select.cuh."""

from ivfpq.backends.cuda.device import Device
from ivfpq.backends.cuda.planning import ENTRY_BYTES, SHARED_ENTRIES
from ivfpq.backends.types import Array


def entries(device: Device, blocks: int, count: int) -> tuple[Array | None, int]:
    """The scratch array and the shared bytes that give each block `count` entries."""
    if count <= SHARED_ENTRIES:
        return None, ENTRY_BYTES * count
    return device.empty((blocks, count, ENTRY_BYTES), "uint8"), 0
