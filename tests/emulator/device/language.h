// CUDA's keywords, built-in variables and vector types.
#pragma once
#include "abi.h"

#define __CUDACC__ 1
#define __CUDACC_RTC__ 1
// Inline, so that only the kernel asked for is compiled. translation.py rewrites `__shared__` and
// `__launch_bounds__`, which no macro can express.
#define __global__ inline
#define __device__
#define __host__
#define __constant__ const
#define __grid_constant__
#define __forceinline__ inline __attribute__((always_inline))
#define __noinline__ __attribute__((noinline))
#define __align__(n) __attribute__((aligned(n)))
#define __builtin_assume(condition) assert(condition)
#define assert(condition) ((condition) ? (void)0 : emu_trap("assertion failed: " #condition))
#define EMU_INLINE static inline __attribute__((always_inline))

using size_t = decltype(sizeof 0);
using ptrdiff_t = long;
extern "C" int printf(const char*, ...);
extern "C" void* memcpy(void*, const void*, size_t);
extern "C" void* memset(void*, int, size_t);

#define EMU_VECTORS(name, T)                                                      \
    struct alignas(2 * sizeof(T)) name##2 { T x, y; };                            \
    struct name##3 { T x, y, z; };                                                \
    struct alignas(sizeof(T) < 4 ? 4 * sizeof(T) : 16) name##4 { T x, y, z, w; }; \
    EMU_INLINE name##2 make_##name##2(T x, T y) { return {x, y}; }                \
    EMU_INLINE name##3 make_##name##3(T x, T y, T z) { return {x, y, z}; }        \
    EMU_INLINE name##4 make_##name##4(T x, T y, T z, T w) { return {x, y, z, w}; }
EMU_VECTORS(char, signed char)
EMU_VECTORS(uchar, unsigned char)
EMU_VECTORS(short, short)
EMU_VECTORS(ushort, unsigned short)
EMU_VECTORS(int, int)
EMU_VECTORS(uint, unsigned)
EMU_VECTORS(longlong, long long)
EMU_VECTORS(ulonglong, unsigned long long)
EMU_VECTORS(float, float)
EMU_VECTORS(double, double)
using dim3 = uint3;

// The runtime rewrites these at each switch. No one thread sees them change, and declaring them
// const keeps their reads free of hooks.
extern "C" const uint3 threadIdx, blockIdx, blockDim, gridDim;
constexpr int warpSize = 32;

[[noreturn]] EMU_INLINE void __trap() { emu_trap("__trap() was called"); }

namespace emu {
template <class To, class From>
EMU_INLINE To bits(From value) { return __builtin_bit_cast(To, value); }

template <class T>
struct Same { using type = T; };

// Each `__shared__` declaration becomes a struct of its own, and so gets a key of its own.
template <class Holder>
EMU_INLINE Holder* shared(const char* name) {
    static char key;
    return (Holder*)emu_static_shared(&key, name, sizeof(Holder), alignof(Holder));
}
}  // namespace emu
