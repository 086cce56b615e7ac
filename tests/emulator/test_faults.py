import numpy as np
import pytest

from tests import emulator
from tests.emulator.snippets import kernel, run

pytestmark = pytest.mark.emulator

SHARED = "__shared__ int s[64]; extern __shared__ unsigned char d[];\n"
FAULTS = {
    "out[t + 1] = 1;": "out-of-bounds global write of 4 bytes at byte 256 of an allocation of 256",
    "out[t] = ((char*)out)[t - 1];": "out-of-bounds global read of 1 bytes at byte -1 ",
    "out[100000 + t] = 1;": "out-of-bounds global write",
    "atomicAdd(out + 64, 1);": "out-of-bounds global atomic",
    "memset(out, 0, 256 + t);": "out-of-bounds global write",
    "*(int*)(size_t)out[t] = 1;": "not device memory",
    "int4 v = *(int4*)(out + 2); out[t] = v.x + v.w;": "misaligned global read of 16",
    "*(int2*)(out + 1) = make_int2(t, 1);": "misaligned global write of 8",
    "s[t + 1] = 1;": r"out-of-bounds shared write of 4 bytes at byte 256 of s \(256",
    "out[t] = s[t - 1];": "out-of-bounds shared read of 4 bytes at byte -4 of s",
    "d[t] = 1;": "out-of-bounds shared write of 1 bytes at byte 63 of dynamic",
    "int4 v = ((int4*)s)[t / 4]; out[t] = v.x + v.w;": "misaligned shared read of 16",
    "unsigned w[4]; ldmatrix_x4(w, d + 8);": "misaligned shared read of 16",
    "unsigned w[4]; ldmatrix_x4(w, out);": "outside shared memory",
    "copy_async(d, out + 1);": "misaligned global read of 16",
    "copy_async(d, d + 16);": "outside global memory",
    "__shared__ int big[12289]; big[t] = 1;": "static shared memory reaches",
    "if (t < 40) __syncthreads();": "40 threads wait at __syncthreads, but 24 have exited",
    "if (t < 32) __syncthreads();\nelse __syncthreads();": "divergent barrier",
    "if (t == 3) __syncwarp(); __syncthreads();": "deadlock: __syncwarp needs lanes fffffff7",
    "if (t % 2) __syncwarp(); else __any_sync(ALL, 1);": "deadlock",
    "if (t != 5) out[t] = __shfl_sync(ALL, t, 0);": "__shfl_sync names exited lanes 00000020",
    "__ballot_sync(1, t);": "omits the calling lane",
    "__shfl_sync(ALL, t, 0, 12);": "with width 12",
    "assert(t < 63);": "assertion failed: t < 63",
}
# Each races without the barrier and is sound with it.
RACES = [
    ("s[t] = t;", "__syncthreads();", "out[t] = s[t ^ 32];"),
    ("out[t] = s[0];", "__syncthreads();", "if (t == 9) s[0] = 1;"),
    ("if (t == 0) s[0] = 1;", "__syncthreads();", "if (t == 63) s[0] = 2;"),
    ("if (t == 0) s[0] = 0;", "__syncthreads();", "atomicAdd(s, 1);"),
    ("atomicAdd(s, 1);", "__syncthreads();", "out[t] = s[0];"),
    ("s[t] = t; __syncwarp();", "__syncthreads();", "out[t] = s[t ^ 32];"),
    ("s[t] = t;", "__syncwarp();", "out[t] = s[t ^ 1];"),
    ("s[t] = t; __shfl_sync(ALL, t, 0);", "__syncwarp();", "out[t] = s[t ^ 1];"),
    ("s[t] = t; __syncwarp(0xffffu << (t & 16));", "__syncwarp();", "out[t] = s[t ^ 16];"),
    ("s[t] = t;", "__syncwarp(3u << (t & 30));", "out[t] = s[t ^ 1]; out[t] += s[t];"),
    ("out[t] = s[t & 62];", "__syncwarp(3u << (t & 30));", "if (t % 2) s[t & 62] += t;"),
    ("if (t < 32) out[t] = s[0];", "__syncwarp();", "if (t == 9) s[0] = 1;"),
    ("if (t == 9) s[0] = 1;", "__syncwarp();", "if (t < 32) out[t] = ((int*)s)[out[t]];"),
    ("((char*)s)[t] = t;", "__syncthreads();", "out[t] = s[t / 4];"),
]


@pytest.mark.parametrize(("body", "cause"), FAULTS.items())
def test_faults(body, cause):
    with pytest.raises(emulator.KernelFault, match=cause) as caught:
        run(SHARED + body, shared=63)
    assert str(caught.value).splitlines()[-1].split(": ", 1)[1] in body
    assert run("out[t] = 1;").all()


def test_a_fault_names_its_kernel_block_and_thread():
    place = r"snippet, block \(2, 0, 0\), thread \(41, 0, 0\)"
    with pytest.raises(emulator.KernelFault, match=place):
        run("if (blockIdx.x == 2 && t == 41) out[64] = 1;", blocks=4)


@pytest.mark.parametrize(("before", "barrier", "after"), RACES)
def test_a_missing_barrier_fails_under_every_schedule(before, barrier, after):
    for seed in range(10):
        with emulator.configured(seed=seed):
            run(SHARED + before + barrier + after, blocks=2)
            with pytest.raises(emulator.KernelFault, match="shared-memory race"):
                run(SHARED + before + after)


def test_an_asynchronous_copy_needs_a_barrier_after_its_wait():
    start = "__shared__ int4 s[64]; copy_async(s + t, out); commit_copies();"
    wait, barrier, read = "wait_for_copies<0>();", "__syncthreads();", "out[4 + t] = s[63 - t].x;"
    assert not run(start + wait + barrier + read, size=68).any()
    with pytest.raises(emulator.KernelFault, match="shared-memory race"):
        run(start + barrier + wait + read, size=68)


def test_volatile_reads_may_race_with_atomics():
    body = """
        __shared__ int bound;
        if (t == 0) bound = 100;
        __syncthreads();
        atomicMin(&bound, t);
        out[t] = *(volatile int*)&bound <= t;"""
    assert run(body).all()


def test_freed_memory_is_caught(cupy):
    address = np.uint64(cupy.empty(8, np.int32).data.ptr)
    with pytest.raises(emulator.KernelFault, match="freed"):
        kernel("int* out", "out[t] = 1;")((1,), (8,), (address,))


def test_another_devices_memory_is_caught(cupy):
    fill = kernel("int* out", "out[t] = 1;")
    with cupy.cuda.Device(1):
        remote = cupy.zeros(8, np.int32)
        fill((1,), (8,), (remote,))
    with pytest.raises(emulator.LaunchError, match="is on device 1"):
        fill((1,), (8,), (remote,))
    with pytest.raises(emulator.KernelFault, match="memory on device 1 from device 0"):
        fill((1,), (8,), (np.uint64(remote.data.ptr),))
