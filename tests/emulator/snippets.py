"""Runs a few lines of CUDA as a kernel, for the emulator's own tests."""

from pathlib import Path

import numpy as np

PTX = (Path(__file__).resolve().parents[2] / "cuda" / "ptx.cuh").read_text()


def kernel(parameters: str, body: str, preamble: str = "", options: tuple[str, ...] = ()):
    """In `body`, `t` is the thread's number and `ALL` the full warp mask."""
    import cupy

    code = f"""{PTX}
        {preamble}
        extern "C" __global__ void snippet({parameters}) {{
            const int t = threadIdx.x;
            const unsigned ALL = ~0u;
            {body}
        }}"""
    return cupy.RawKernel(code, "snippet", options)


def run(body: str, *, threads=64, blocks=1, size=None, shared=0, preamble="") -> np.ndarray:
    """What `body` leaves in `int* out`, which starts as zeros, one for each thread by default."""
    import cupy

    out = cupy.zeros(size or threads, np.int32)
    kernel("int* out", body, preamble)((blocks,), (threads,), (out,), shared_mem=shared)
    return out.get()
