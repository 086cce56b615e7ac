import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from tests import emulator
from tests.emulator.snippets import kernel, run

pytestmark = pytest.mark.emulator

SPAN = np.dtype([("start", np.uint64), ("count", np.int32)], align=True)


@pytest.fixture
def scale(cupy):
    body = "if (t < span.count) out[t] = span.start[t] * factor + OFFSET;"
    preamble = "struct Span { const int* start; int count; };"
    launch = kernel(
        "Span span, float factor, int* __restrict__ out", body, preamble, ("-DOFFSET=7",)
    )
    source = cupy.asarray(np.arange(4, dtype=np.int32))
    span = np.array((source.data.ptr, 3), SPAN)
    yield launch, [span, np.float32(2), cupy.zeros(4, np.int32)]
    del source  # alive until now, as the struct holds only its address


def test_structs_scalars_pointers_and_macros_arrive(scale):
    launch, values = scale
    with emulator.recording() as record:
        launch((1,), (4,), tuple(values))
        assert values[2].get().tolist() == [7, 9, 11, 0]
    assert (record.launches, record.synchronisations) == ({"snippet": 1}, 1)
    assert [(k.code, k.options) for k in record.kernels] == [(launch.code, ("-DOFFSET=7",))]


@pytest.mark.parametrize(
    ("index", "make", "message"),
    [
        (1, lambda cupy: 2.0, r"must be float32, not float64 \(a Python float\)"),
        (1, lambda cupy: np.int32(2), "must be float32, not int32"),
        (1, lambda cupy: cupy.zeros(1, np.float32), "must be float32, not an array"),
        (2, lambda cupy: cupy.zeros(4, np.float32), "pointer to int32, not an array of float32"),
        (2, lambda cupy: cupy.zeros(4, np.int64), "pointer to int32, not an array of int64"),
        (2, lambda cupy: np.zeros(1, np.int64), "pointer to int32, not int64"),
        (0, lambda cupy: np.zeros((), "u8,i4"), "struct of 16 bytes, not .* of 12 bytes"),
    ],
)
def test_wrong_arguments(cupy, scale, index, make, message):
    launch, values = scale
    values[index] = make(cupy)
    with pytest.raises(emulator.LaunchError, match=message):
        launch((1,), (4,), tuple(values))


def test_wrong_argument_count_and_host_arrays(scale):
    launch, values = scale
    with pytest.raises(emulator.LaunchError, match="takes 3 arguments, not 2"):
        launch((1,), (4,), tuple(values[:2]))
    with pytest.raises(TypeError, match="Unsupported type"):
        launch((1,), (4,), (*values[:2], np.zeros(4, np.int32)))


@pytest.mark.parametrize(
    ("grid", "block"),
    [((1, 65536), (1,)), ((2**31,), (1,)), ((-1,), (1,)), ((1,), (1, 1, 65)), ((1,), (64, 17))],
)
def test_grid_and_block_limits(grid, block):
    with pytest.raises(emulator.LaunchError, match=r"limits|over 1024"):
        kernel("", "")(grid, block, ())


def test_an_empty_grid_launches_one_block_as_in_cupy():
    assert run("out[t] += 1;", blocks=0).tolist() == [1] * 64


def test_launch_bounds_belong_to_their_own_kernel(cupy):
    code = """
        constexpr int WARPS = 2;
        #define KERNEL extern "C" __global__ void
        KERNEL __launch_bounds__(32 * (WARPS), 4) narrow() {}
        extern "C" __global__ __launch_bounds__(256) void wide() {}"""
    module = cupy.RawModule(code=code)
    module.get_function("wide")((1,), (256,), ())
    with pytest.raises(emulator.LaunchError, match="over 64 threads"):
        module.get_function("narrow")((1,), (65,), ())


@pytest.mark.parametrize("model", [emulator.SM_75, emulator.SM_90], ids=lambda model: model.name)
def test_shared_memory_limits(model):
    launch = kernel("", f"__shared__ int s[4]; s[t] = {model.shared_ceiling};")
    with emulator.configured(model=model):
        with pytest.raises(emulator.LaunchError, match="max_dynamic_shared_size_bytes is 49152"):
            launch((1,), (1,), (), shared_mem=49153)
        with pytest.raises(emulator.KernelFault, match="exceed the limit of 49152"):
            launch((1,), (1,), (), shared_mem=49152)
        with pytest.raises(emulator.LaunchError, match="the device has"):
            launch.max_dynamic_shared_size_bytes = model.shared_ceiling + 1
        launch.max_dynamic_shared_size_bytes = model.shared_ceiling - 16
        launch((1,), (1,), (), shared_mem=model.shared_ceiling - 16)


def test_kernels_ignore_strides(cupy):
    array = cupy.zeros(8, np.int32)
    kernel("int* out", "out[t] = 1;")((1,), (4,), (array[1::2],))
    assert array.get().tolist() == [0, 1, 1, 1, 1, 0, 0, 0]


def test_compile_errors(cupy):
    with pytest.raises(emulator.CompileError, match=r"kernel\.cu:2.*missing"):
        cupy.RawKernel('extern "C" __global__ void f() {\nmissing(); }', "f").compile()
    with pytest.raises(emulator.CompileError, match="linkage"):
        cupy.RawKernel("__global__ void f() {}", "f").compile()
    with pytest.raises(emulator.CompileError, match="-O3"):
        kernel("", "", options=("-O3",)).compile()


def test_launches_from_several_threads():
    body = "__shared__ int s[64]; s[t] = t; __syncthreads(); out[t] += s[63 - t];"
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda blocks: run(body, blocks=blocks), range(1, 60)))
    assert_array_equal(results, np.outer(range(1, 60), range(63, -1, -1)))


def test_a_subprocess_finds_the_stand_in(tmp_path):
    script = "import cupy; kept = cupy.full(3, 7); print(kept.get())"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, cwd=tmp_path)
    assert (done.stdout, done.stderr) == (b"[7 7 7]\n", b"")
