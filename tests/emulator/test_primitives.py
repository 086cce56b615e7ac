import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from tests import emulator
from tests.emulator.memory import POISON
from tests.emulator.snippets import kernel, run

pytestmark = pytest.mark.emulator

T = np.arange(64)
LANE, BASE = T % 32, T // 32 * 32
EXPRESSIONS = {
    "__shfl_sync(ALL, t, 37)": BASE + 5,
    "__shfl_sync(ALL, t, 3, 8)": T // 8 * 8 + 3,
    "__shfl_up_sync(ALL, t, 3)": np.where(LANE >= 3, T - 3, T),
    "__shfl_down_sync(ALL, t, 3, 16)": np.where(T % 16 < 13, T + 3, T),
    "__shfl_xor_sync(ALL, t, 9)": T ^ 9,
    "__shfl_xor_sync(ALL, t, 8, 8)": T & ~8,
    "__shfl_xor_sync(ALL, (long long)t << 40, 1) >> 40": T ^ 1,
    "__shfl_xor_sync(ALL, t + 0.5f, 1) * 2": 2 * (T ^ 1) + 1,
    "__shfl_xor_sync(t & 16 ? 0xffff0000 : 0xffff, t, 2)": T ^ 2,
    "__shfl_xor_sync(t & 16 ? 0xffff0000 : 0xffff, t, 16)": POISON,
    "__ballot_sync(ALL, t % 32 < 5 || t == 40)": np.where(T < 32, 31, 31 + 256),
    "__any_sync(ALL, t == 40)": T >= 32,
    "__all_sync(ALL, t != 40)": T < 32,
    "__match_any_sync(ALL, t / 4)": (15 << LANE // 4 * 4).astype(np.int32),
    "__ffs(__activemask())": LANE + 1,
    "__syncthreads_count(t % 3 == 0)": 22,
    "__syncthreads_or(t == 63) + 2 * __syncthreads_or(0)": 1,
    "__syncthreads_and(t != 63) + 2 * __syncthreads_and(7)": 2,
    "__popc(t)": np.bitwise_count(T),
    "__clz(t)": [32 - int(t).bit_length() for t in T],
    "__ffs(t)": [int(t & -t).bit_length() for t in T],
    "__brev(0x80c00000)": 0x301,
    "__byte_perm(0x33221100, 0x77665544, 0x0527)": 0x00552277,
    "__funnelshift_r(0x12345678, 0xab, 8) == 0xab123456": 1,
    "__float_as_uint(1.0f)": 0x3F800000,
    "__float2int_rn(2.5f) + __float2int_rn(3.5f)": 6,
    "__float2int_rz(1e20f + t)": 2**31 - 1,
    "min(-1, 5u) + max(t, 3)": 5 + np.maximum(T, 3),
    "fminf(__int_as_float(0x7fc00000), t)": T,
    "rsqrtf(0.25f)": 2,
    "__float_as_int(1e-30f * (1e-10f * (t + 1)))": 0,
    "__fmaf_rn(4097.f + t / 64, 4097.f, -16785408.f)": 1,
    "__fmul_rn(4097.f + t / 64, 4097.f) - 16785408.f": 0,
}


@pytest.mark.parametrize("checked", [True, False])
def test_expressions(checked):
    body = "\n".join(f"out[{64 * i} + t] = {text};" for i, text in enumerate(EXPRESSIONS))
    with emulator.configured(checked=checked):
        rows = run(body, size=64 * len(EXPRESSIONS)).reshape(-1, 64)
    for row, (text, expected) in zip(rows, EXPRESSIONS.items(), strict=True):
        assert_array_equal(row, expected, err_msg=text)


def test_the_host_keeps_its_denormals():
    run("out[t] = t;")
    assert np.float32(1e-30) * np.float32(1e-10) > 0


def test_atomics():
    body = """
        __shared__ int total;
        if (t == 0) total = 0;
        __syncthreads();
        atomicAdd(&total, t);
        atomicAdd((unsigned long long*)out, 1ull << 31);
        atomicMax(out + 2, t - 5);
        atomicMin(out + 3, -t);
        atomicOr((unsigned*)out + 4, 1u << t % 8);
        atomicAdd((float*)out + 5, 0.5f);
        if (atomicCAS(out + 6, 0, 9) == 0) atomicAdd(out + 7, 1);
        __threadfence();
        __syncthreads();
        if (t == 0) atomicAdd(out + 8, total);"""
    out = run(body, blocks=3, size=9)
    assert out.tolist() == [0, 96, 58, -63, 255, np.float32(96).view(np.int32), 9, 1, 3 * T.sum()]


def test_every_thread_of_a_three_dimensional_launch_runs_once(cupy):
    body = """
        int block = blockIdx.x + gridDim.x * (blockIdx.y + gridDim.y * blockIdx.z);
        out[block * 105 + t + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z)] += 1;
        __syncthreads();"""
    out = cupy.zeros(24 * 105, np.int32)
    kernel("int* out", body)((2, 3, 4), (3, 5, 7), (out,))
    assert_array_equal(out.get(), 1)


@pytest.mark.parametrize("identity", ["blockIdx.x", "t / 32", "t % 32"])
def test_the_seed_alone_fixes_the_schedule(identity):
    def order(seed):
        with emulator.configured(seed=seed):
            body = f"out[1 + atomicAdd(out, 1)] = {identity};"
            return run(body, threads=256, blocks=8, size=2049).tolist()

    assert order(1) == order(1) != order(2)


def test_shared_memory_is_poisoned_for_each_block():
    body = """
        __shared__ int fixed[64];
        extern __shared__ int sized[];
        out[128 * blockIdx.x + t] = fixed[t], out[128 * blockIdx.x + 64 + t] = sized[t];
        fixed[t] = sized[t] = 0;"""
    assert_array_equal(run(body, blocks=2, size=256, shared=256), POISON)


def test_asynchronous_copies_arrive_group_by_group():
    body = """
        __shared__ int4 s[3];
        out[0] = 5;
        for (int i = 0; i < 3; ++i) {
            copy_async(s + i, out);
            if (i < 2) commit_copies();
        }
        wait_for_copies<1>();
        for (int i = 0; i < 3; ++i) out[i] = s[i].x;
        wait_for_copies<0>();
        for (int i = 0; i < 3; ++i) out[3 + i] = s[i].x;"""
    assert run(body, threads=1, size=6).tolist() == [5, POISON, POISON, 5, 5, POISON]


def test_forms_of_shared_declaration():
    preamble = """
        extern __shared__ __align__(16) unsigned char pool[];  // __shared__ in a comment;
        template <class A, class B> struct Pair { A a; B b; };
        __device__ const int STEPS[] = {1, 2};
        template <int N> __device__ int* scratch() { __shared__ int own[N]; return own; }"""
    body = """
        __shared__ __align__(16) int a[64],
            b[2][1 << 5];
        static __shared__ Pair<int, short> pairs[64];
        __shared__ union { int i[64]; float f[64]; } either;
        volatile __shared__ int flag;
        a[t] = b[t / 32][t % 32] = pairs[t].b = either.i[t] = pool[t] = t;
        scratch<64>()[t] = flag = 1, scratch<65>()[t] = 2;
        __syncthreads();
        int u = 63 - t;
        out[t] = a[u] + b[u / 32][u % 32] + pairs[u].b + either.i[u] + pool[u] + flag
            + scratch<64>()[u] + ((int4*)a)[0].y + STEPS[t % 2];"""
    assert_array_equal(run(body, shared=64, preamble=preamble), 5 * (63 - T) + 4 + T % 2)


def test_half_conversions_match_numpy(cupy):
    values = np.array([0, -1.5, 2049, 2051, 65519, 65520, 3e-8, 1e-5], np.float32)
    packed, widened = cupy.empty((8, 2), np.float16), cupy.empty(8, np.float32)
    body = "p[t] = pack_halves(x[t], 1.f), w[t] = half_to_float(float_to_half(x[t]));"
    convert = kernel("const float* x, unsigned* p, float* w", body)
    convert((1,), (8,), (cupy.asarray(values), packed, widened))
    with np.errstate(over="ignore"):
        halves = values.astype(np.float16)
    assert_array_equal(packed.get(), np.stack([halves, np.ones(8)], 1))
    assert_array_equal(widened.get(), halves)


# Element by element from the PTX manual's formulas, independently of the runtime's arrangement.
FROM_FORMULAS = """
    for (int i = 0; i < 8; ++i) {
        int row = g + (i < 2 || (4 <= i && i < 6) ? 0 : 8), k = 2 * q + i % 2 + (i < 4 ? 0 : 8);
        a[i / 2] |= (unsigned)A[16 * row + k] << 16 * (i % 2);
    }"""
FROM_LDMATRIX = """
    __shared__ __align__(16) unsigned short tile[16][24];
    for (int i = t; i < 256; i += 32) tile[i / 16][i % 16] = A[i];
    __syncwarp();
    ldmatrix_x4(a, &tile[t % 16][t / 16 * 8]);"""


@pytest.mark.parametrize("load_a", [FROM_FORMULAS, FROM_LDMATRIX], ids=["formulas", "ldmatrix"])
def test_mma_matches_a_numpy_product(cupy, rng, load_a):
    body = f"""
        int g = t / 4, q = t % 4;
        unsigned a[4] = {{}}, b[2] = {{}};
        float c[4];
        {load_a}
        for (int i = 0; i < 4; ++i) {{
            b[i / 2] |= (unsigned)B[8 * (2 * q + i % 2 + (i < 2 ? 0 : 8)) + g] << 16 * (i % 2);
            c[i] = C[8 * (g + i / 2 * 8) + 2 * q + i % 2];
        }}
        mma_m16n8k16(c, a, b);
        for (int i = 0; i < 4; ++i) C[8 * (g + i / 2 * 8) + 2 * q + i % 2] = c[i];"""
    a, b = (rng.normal(size=shape).astype(np.float16) for shape in [(16, 16), (16, 8)])
    c = rng.normal(size=(16, 8)).astype(np.float32)
    result = cupy.asarray(c)
    product = kernel("const unsigned short* A, const unsigned short* B, float* C", body)
    product((1,), (32,), (cupy.asarray(a), cupy.asarray(b), result))
    assert_allclose(result.get(), a.astype(float) @ b.astype(float) + c, atol=1e-5)


@pytest.mark.parametrize(
    ("read", "passes"),
    [
        ("s[t + i]", 1),
        ("s[i]", 1),
        ("s[2 * t + i]", 2),
        ("s[32 * t + i]", 32),
        ("s[32 * ((t * 7 + i) % 64) + (i ^ t)]", 1),
        ("__popc(sum(((int4*)s)[t + i]))", 4),
        ("__popc(sum(((int4*)s)[8 * t + i]))", 32),
    ],
)
def test_bank_passes(read, passes):
    body = f"""
        __shared__ __align__(16) int s[4096];
        for (int i = 0; i < 5; ++i) out[t] += {read};"""
    preamble = "__device__ int sum(int4 v) { return v.x ^ v.y ^ v.z ^ v.w; }"
    with emulator.recording(banks=True) as record:
        run(body, threads=32, blocks=2, preamble=preamble)
    assert all(read in use.text and use.worst == passes for use in record.banks)
    assert sum(use.accesses for use in record.banks) == 10
    assert sum(use.passes for use in record.banks) == 10 * passes
