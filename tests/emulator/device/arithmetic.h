// Bit, conversion and maths intrinsics. The approximate ones are exact here.
#pragma once
#include "language.h"

EMU_INLINE unsigned __float_as_uint(float x) { return emu::bits<unsigned>(x); }
EMU_INLINE int __float_as_int(float x) { return emu::bits<int>(x); }
EMU_INLINE float __uint_as_float(unsigned x) { return emu::bits<float>(x); }
EMU_INLINE float __int_as_float(int x) { return emu::bits<float>(x); }
EMU_INLINE long long __double_as_longlong(double x) { return emu::bits<long long>(x); }
EMU_INLINE double __longlong_as_double(long long x) { return emu::bits<double>(x); }

EMU_INLINE int __popc(unsigned x) { return __builtin_popcount(x); }
EMU_INLINE int __popcll(unsigned long long x) { return __builtin_popcountll(x); }
EMU_INLINE int __ffs(int x) { return __builtin_ffs(x); }
EMU_INLINE int __ffsll(long long x) { return __builtin_ffsll(x); }
EMU_INLINE int __clz(int x) { return x ? __builtin_clz(x) : 32; }
EMU_INLINE int __clzll(long long x) { return x ? __builtin_clzll(x) : 64; }
EMU_INLINE unsigned __umulhi(unsigned a, unsigned b) { return (emu::u64)a * b >> 32; }

EMU_INLINE unsigned __brev(unsigned x) {
    x = (x & 0x55555555) << 1 | (x >> 1 & 0x55555555);
    x = (x & 0x33333333) << 2 | (x >> 2 & 0x33333333);
    return __builtin_bswap32((x & 0x0f0f0f0f) << 4 | (x >> 4 & 0x0f0f0f0f));
}

EMU_INLINE unsigned __byte_perm(unsigned low, unsigned high, unsigned selector) {
    emu::u64 bytes = (emu::u64)high << 32 | low;
#define EMU_PICK(i) (unsigned)(bytes >> 8 * (selector >> 4 * i & 7) & 255) << 8 * i
    return EMU_PICK(0) | EMU_PICK(1) | EMU_PICK(2) | EMU_PICK(3);
}

EMU_INLINE unsigned __funnelshift_r(unsigned low, unsigned high, unsigned shift) {
    return ((emu::u64)high << 32 | low) >> (shift & 31);
}

EMU_INLINE unsigned __funnelshift_l(unsigned low, unsigned high, unsigned shift) {
    return ((emu::u64)high << 32 | low) << (shift & 31) >> 32;
}

#define EMU_UNARY(name)                                                \
    EMU_INLINE float name##f(float x) { return __builtin_##name##f(x); } \
    EMU_INLINE float name(float x) { return __builtin_##name##f(x); }    \
    EMU_INLINE double name(double x) { return __builtin_##name(x); }
EMU_UNARY(sqrt) EMU_UNARY(fabs) EMU_UNARY(floor) EMU_UNARY(ceil) EMU_UNARY(rint) EMU_UNARY(round)
EMU_UNARY(trunc) EMU_UNARY(exp) EMU_UNARY(exp2) EMU_UNARY(log) EMU_UNARY(log2)

// As on the device, a NaN loses to a number.
EMU_INLINE float fminf(float a, float b) { return a < b || b != b ? a : b; }
EMU_INLINE float fmaxf(float a, float b) { return a > b || b != b ? a : b; }
EMU_INLINE double fmin(double a, double b) { return a < b || b != b ? a : b; }
EMU_INLINE double fmax(double a, double b) { return a > b || b != b ? a : b; }
EMU_INLINE float min(float a, float b) { return fminf(a, b); }
EMU_INLINE float max(float a, float b) { return fmaxf(a, b); }
EMU_INLINE double min(double a, double b) { return fmin(a, b); }
EMU_INLINE double max(double a, double b) { return fmax(a, b); }

// CUDA's own overloads, so that a call it finds ambiguous is ambiguous here.
#define EMU_ORDER(R, A, B)                                         \
    EMU_INLINE R min(A a, B b) { return (R)a < (R)b ? a : b; }     \
    EMU_INLINE R max(A a, B b) { return (R)a > (R)b ? a : b; }
#define EMU_INTEGER(T)                                             \
    EMU_ORDER(T, T, T)                                             \
    EMU_ORDER(unsigned T, unsigned T, unsigned T)                  \
    EMU_ORDER(unsigned T, T, unsigned T)                           \
    EMU_ORDER(unsigned T, unsigned T, T)                           \
    EMU_INLINE T abs(T x) { return x < 0 ? -x : x; }
EMU_INTEGER(int) EMU_INTEGER(long) EMU_INTEGER(long long)

template <class T> EMU_INLINE bool isnan(T x) { return __builtin_isnan(x); }
template <class T> EMU_INLINE bool isinf(T x) { return __builtin_isinf(x); }
template <class T> EMU_INLINE bool isfinite(T x) { return __builtin_isfinite(x); }

namespace emu {
// Hides a value from the optimiser, so that it cannot become part of a fused multiply-add.
EMU_INLINE float rounded(float x) {
#ifdef __x86_64__
    asm("" : "+x"(x));
#else
    asm("" : "+w"(x));
#endif
    return x;
}

EMU_INLINE long long saturate(float x, float low, long long high) {
    return x != x ? 0 : x >= (float)high ? high : (long long)fmaxf(x, low);
}
}  // namespace emu

EMU_INLINE float fmaf(float a, float b, float c) { return __builtin_fmaf(a, b, c); }
EMU_INLINE double fma(double a, double b, double c) { return __builtin_fma(a, b, c); }
EMU_INLINE float __fmaf_rn(float a, float b, float c) { return fmaf(a, b, c); }
EMU_INLINE float __fmul_rn(float a, float b) { return emu::rounded(a * b); }
EMU_INLINE float __fadd_rn(float a, float b) { return emu::rounded(a) + emu::rounded(b); }
EMU_INLINE float __fsub_rn(float a, float b) { return emu::rounded(a) - emu::rounded(b); }
EMU_INLINE float __fdiv_rn(float a, float b) { return a / b; }
EMU_INLINE float __fdividef(float a, float b) { return a / b; }
EMU_INLINE float __frcp_rn(float x) { return 1 / x; }
EMU_INLINE float __fsqrt_rn(float x) { return sqrtf(x); }
EMU_INLINE float rsqrtf(float x) { return 1 / sqrtf(x); }
EMU_INLINE float __saturatef(float x) { return fminf(fmaxf(x, 0), 1); }
EMU_INLINE float copysignf(float a, float b) { return __builtin_copysignf(a, b); }
EMU_INLINE float nextafterf(float a, float b) { return __builtin_nextafterf(a, b); }
EMU_INLINE float ldexpf(float x, int e) { return __builtin_ldexpf(x, e); }
EMU_INLINE float frexpf(float x, int* e) { return __builtin_frexpf(x, e); }
EMU_INLINE int ilogbf(float x) { return __builtin_ilogbf(x); }

EMU_INLINE float __int2float_rn(int x) { return x; }
EMU_INLINE float __uint2float_rn(unsigned x) { return x; }
EMU_INLINE int __float2int_rz(float x) { return emu::saturate(x, -0x1p31f, 0x7fffffff); }
EMU_INLINE int __float2int_rn(float x) { return __float2int_rz(rintf(x)); }
EMU_INLINE int __float2int_rd(float x) { return __float2int_rz(floorf(x)); }
EMU_INLINE int __float2int_ru(float x) { return __float2int_rz(ceilf(x)); }
EMU_INLINE unsigned __float2uint_rz(float x) { return emu::saturate(x, 0, 0xffffffff); }
EMU_INLINE unsigned __float2uint_rn(float x) { return __float2uint_rz(rintf(x)); }
EMU_INLINE long long __float2ll_rn(float x) {
    return emu::saturate(rintf(x), -0x1p63f, 0x7fffffffffffffff);
}
