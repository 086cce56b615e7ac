// Barriers, warp collectives, atomics and cache-hinted accesses.
#pragma once
#include "arithmetic.h"

#define EMU_LINE int line = __builtin_LINE()
EMU_INLINE void __syncthreads(EMU_LINE) { emu_barrier(0, line); }
EMU_INLINE int __syncthreads_count(int p, EMU_LINE) { return emu_barrier(p, line); }
EMU_INLINE int __syncthreads_or(int p, EMU_LINE) { return emu_barrier(p, line) != 0; }
EMU_INLINE int __syncthreads_and(int p, EMU_LINE) { return emu_barrier(!p, line) == 0; }
EMU_INLINE void __syncwarp(unsigned mask = ~0u) { emu_collective(emu::SYNCWARP, mask, 0, 0, 32); }
EMU_INLINE void __threadfence() { asm volatile("" ::: "memory"); }
EMU_INLINE void __threadfence_block() { __threadfence(); }
EMU_INLINE void __threadfence_system() { __threadfence(); }

// Lanes never run in step here, and the hardware does not promise that they do.
EMU_INLINE unsigned __activemask() {
    return 1u << (threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z)) % 32;
}

EMU_INLINE unsigned __ballot_sync(unsigned mask, int p) {
    return emu_collective(emu::BALLOT, mask, p != 0, 0, 32);
}
EMU_INLINE int __any_sync(unsigned mask, int p) { return __ballot_sync(mask, p) != 0; }
EMU_INLINE int __all_sync(unsigned mask, int p) { return __ballot_sync(mask, p) == mask; }

#define EMU_SHUFFLE(name, op, T, Bits)                                                       \
    EMU_INLINE T name(unsigned mask, T x, int operand, int width = 32) {                     \
        return emu::bits<T>((Bits)emu_collective(op, mask, emu::bits<Bits>(x), operand, width)); \
    }
#define EMU_EXCHANGES(T, Bits)                                                               \
    EMU_SHUFFLE(__shfl_sync, emu::SHFL, T, Bits)                                             \
    EMU_SHUFFLE(__shfl_up_sync, emu::SHFL_UP, T, Bits)                                       \
    EMU_SHUFFLE(__shfl_down_sync, emu::SHFL_DOWN, T, Bits)                                   \
    EMU_SHUFFLE(__shfl_xor_sync, emu::SHFL_XOR, T, Bits)                                     \
    EMU_INLINE unsigned __match_any_sync(unsigned mask, T x) {                               \
        return emu_collective(emu::MATCH_ANY, mask, emu::bits<Bits>(x), 0, 32);              \
    }
EMU_EXCHANGES(int, emu::u32) EMU_EXCHANGES(unsigned, emu::u32) EMU_EXCHANGES(float, emu::u32)
EMU_EXCHANGES(long, emu::u64) EMU_EXCHANGES(unsigned long, emu::u64)
EMU_EXCHANGES(long long, emu::u64) EMU_EXCHANGES(unsigned long long, emu::u64)
EMU_EXCHANGES(double, emu::u64)

// Fibers switch only when they wait, so a plain update is atomic. It goes without hooks because
// emu_atomic has already reported it.
#define EMU_UNHOOKED __attribute__((no_sanitize_thread, noinline, unused)) static
#define EMU_ATOMIC(name, T, updated, ...)                                               \
    EMU_UNHOOKED T name(T* p, __VA_ARGS__ T x) {                                        \
        emu_atomic(p, sizeof(T), __builtin_return_address(0));                          \
        T old = *p;                                                                     \
        *p = updated;                                                                   \
        return old;                                                                     \
    }
#define EMU_INTEGER_ATOMICS(T)                                                          \
    EMU_ATOMIC(atomicAdd, T, old + x) EMU_ATOMIC(atomicExch, T, x)                      \
    EMU_ATOMIC(atomicMin, T, min(old, x)) EMU_ATOMIC(atomicMax, T, max(old, x))         \
    EMU_ATOMIC(atomicAnd, T, old & x) EMU_ATOMIC(atomicOr, T, old | x)                  \
    EMU_ATOMIC(atomicXor, T, old ^ x)                                                   \
    EMU_ATOMIC(atomicCAS, T, old == expected ? x : old, T expected,)
EMU_INTEGER_ATOMICS(int) EMU_INTEGER_ATOMICS(unsigned) EMU_INTEGER_ATOMICS(unsigned long long)
EMU_ATOMIC(atomicMin, long long, min(old, x)) EMU_ATOMIC(atomicMax, long long, max(old, x))
EMU_ATOMIC(atomicSub, int, old - x) EMU_ATOMIC(atomicSub, unsigned, old - x)
EMU_ATOMIC(atomicInc, unsigned, old >= x ? 0 : old + 1)
EMU_ATOMIC(atomicDec, unsigned, old == 0 || old > x ? x : old - 1)
EMU_ATOMIC(atomicAdd, float, old + x) EMU_ATOMIC(atomicExch, float, x)
EMU_ATOMIC(atomicAdd, double, old + x)

template <class T> EMU_INLINE T __ldg(const T* p) { return *p; }
template <class T> EMU_INLINE T __ldca(const T* p) { return *p; }
template <class T> EMU_INLINE T __ldcg(const T* p) { return *p; }
template <class T> EMU_INLINE T __ldcs(const T* p) { return *p; }
template <class T> EMU_INLINE void __stcg(T* p, typename emu::Same<T>::type x) { *p = x; }
template <class T> EMU_INLINE void __stcs(T* p, typename emu::Same<T>::type x) { *p = x; }
