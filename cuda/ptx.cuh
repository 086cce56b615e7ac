// Every line of inline PTX in the project. Halves travel as raw bits, because cuda_fp16.h needs
// headers that an installation may lack.
//
// The emulator defines this guard and supplies its own versions (tests/emulator/device/ptx.h),
// so a wrapper added here needs a twin there.
#ifndef IVFPQ_PTX_CUH
#define IVFPQ_PTX_CUH

__device__ __forceinline__ float half_to_float(unsigned short bits) {
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
    return value;
}

// Rounds to nearest even; magnitudes from 65,520 up become infinite.
__device__ __forceinline__ unsigned short float_to_half(float value) {
    unsigned short bits;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
    return bits;
}

// `low` takes bits 0-15, which come first in memory.
__device__ __forceinline__ unsigned pack_halves(float low, float high) {
#if __CUDA_ARCH__ >= 800
    unsigned word;
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(high), "f"(low));
    return word;
#else
    return float_to_half(low) | (unsigned)float_to_half(high) << 16;
#endif
}

// `sum` plus the products of the four unsigned bytes of a with those of b. NVRTC 12.0 and 12.1
// declare __dp4a for this, but do not define it.
__device__ __forceinline__ unsigned dot_bytes(unsigned a, unsigned b, unsigned sum) {
    unsigned total;
    asm volatile("dp4a.u32.u32 %0, %1, %2, %3;" : "=r"(total) : "r"(a), "r"(b), "r"(sum));
    return total;
}

// c[16, 8] += a[16, 16] b[16, 8], called by all 32 lanes together. With g = lane / 4 and
// t = lane % 4, and two consecutive k in each word:
//
//   a[0] (row g, k 2t)       a[2] (row g, k 2t + 8)        b[0] (k 2t, column g)
//   a[1] (row g + 8, k 2t)   a[3] (row g + 8, k 2t + 8)    b[1] (k 2t + 8, column g)
//   c[0], c[1] (row g, columns 2t and 2t + 1)              c[2], c[3] the same of row g + 8
__device__ __forceinline__ void mma_m16n8k16(
    float (&c)[4], const unsigned (&a)[4], const unsigned (&b)[2]) {
#if __CUDA_ARCH__ >= 800
    asm volatile(
        "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 "
        "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
        : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
#else
#pragma unroll
    for (int i = 0; i < 2; ++i)
        asm volatile(
            "mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 "
            "{%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
            : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
            : "r"(a[2 * i]), "r"(a[2 * i + 1]), "r"(b[i]));
#endif
}

// Loads four 8 x 8 matrices of halves, called by all 32 lanes together. Lane l points at row l % 8
// of matrix l / 8 (16 aligned bytes of shared memory), and receives in words[i] columns 2t and
// 2t + 1 of row g of matrix i.
__device__ __forceinline__ void ldmatrix_x4(unsigned (&words)[4], const void* row) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
                 : "r"((unsigned)__cvta_generic_to_shared(row))
                 : "memory");
}

// Starts copying 16 aligned bytes from global to shared memory. They arrive by the time this thread
// has committed and waited; other threads need a barrier after that. sm_75 copies at once.
__device__ __forceinline__ void copy_async(void* target, const void* source) {
#if __CUDA_ARCH__ >= 800
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16;"
                 :
                 : "r"((unsigned)__cvta_generic_to_shared(target)),
                   "l"(__cvta_generic_to_global(source))
                 : "memory");
#else
    *(uint4*)target = *(const uint4*)source;
#endif
}

// Makes a group of this thread's copies since the last commit, even if there are none.
__device__ __forceinline__ void commit_copies() {
#if __CUDA_ARCH__ >= 800
    asm volatile("cp.async.commit_group;" ::: "memory");
#endif
}

// Waits for all of this thread's groups but the latest PENDING.
template <int PENDING>
__device__ __forceinline__ void wait_for_copies() {
#if __CUDA_ARCH__ >= 800
    asm volatile("cp.async.wait_group %0;" ::"n"(PENDING) : "memory");
#endif
}

#endif
