// Warp-wide operations. Lanes leave their operands and wait; the last to arrive computes for all.
#ifdef __x86_64__
#include <immintrin.h>
#endif

#include "runtime.h"

namespace emu {
namespace {
constexpr const char* NAMES[] = {
    "__syncwarp", "__shfl_sync", "__shfl_up_sync", "__shfl_down_sync", "__shfl_xor_sync",
    "a vote", "__match_any_sync", "mma", "ldmatrix"};

#define FOR_LANES(lane, mask) \
    for (u32 rest = mask, lane; rest && (lane = __builtin_ctz(rest), true); rest &= rest - 1)

__attribute__((always_inline)) inline bool arrives_last(
    Warp& warp, Collective op, u32 mask, const void* site) {
    u32 lane = thread % 32;
    if (!(mask >> lane & 1))
        fault(site, "%s with mask %08x omits the calling lane", NAMES[op], mask);
    u64 call = (u64)op << 32 | mask;
    warp.call[lane] = call;
    warp.site[lane] = site;
    warp.waiting |= 1u << lane;
    if (LIKELY(mask & ~warp.waiting)) return false;
    FOR_LANES(other, mask) if (warp.call[other] != call) return false;
    warp.waiting &= ~mask;
    return true;
}

template <Collective op>
void shuffle(Warp& warp, u32 mask) {
    FOR_LANES(lane, mask) {
        u32 width = warp.width[lane], operand = warp.operand[lane] & 31;
        int first = lane & -width, last = first + width - 1;
        int source = op == SHFL      ? first + (operand & (width - 1))
                     : op == SHFL_UP ? lane - operand
                     : op == SHFL_DOWN ? lane + operand
                                       : lane ^ operand;
        if (op == SHFL_UP ? source < first : source > last) source = lane;
        if (width - 1 > 31 || width & (width - 1)) {
            thread = thread / 32 * 32 + lane;
            fault(warp.site[lane], "%s with width %d", NAMES[op], width);
        }
        // Reading a lane outside the mask is legal, but its value is undefined.
        warp.result[lane] = mask >> source & 1 ? warp.value[source] : POISON * 0x100000001ull;
    }
}

__attribute__((noinline)) void complete(Warp& warp, Collective op, u32 mask) {
    u32 votes = 0;
    switch (op) {
    case SHFL: return shuffle<SHFL>(warp, mask);
    case SHFL_UP: return shuffle<SHFL_UP>(warp, mask);
    case SHFL_DOWN: return shuffle<SHFL_DOWN>(warp, mask);
    case SHFL_XOR: return shuffle<SHFL_XOR>(warp, mask);
    case BALLOT:
        FOR_LANES(lane, mask) votes |= warp.value[lane] << lane;
        FOR_LANES(lane, mask) warp.result[lane] = votes;
        return;
    case MATCH_ANY:
        FOR_LANES(lane, mask) {
            votes = 0;
            for (u32 i = 0; i < 32; ++i) votes |= u32(warp.value[i] == warp.value[lane]) << i;
            warp.result[lane] = votes & mask;
        }
        return;
    default: return order_lanes(mask);
    }
}

void widen(const void* halves, float* floats, int count) {
#ifdef __x86_64__
    for (int i = 0; i < count; i += 8)
        _mm256_storeu_ps(floats + i, _mm256_cvtph_ps(_mm_loadu_si128((__m128i*)halves + i / 8)));
#else
    for (int i = 0; i < count; ++i) floats[i] = ((const __fp16*)halves)[i];
#endif
}

// The fragment layouts are the PTX manual's, set out in cuda/ptx.cuh. Lane 4g + t is [g][t] here.
__attribute__((noinline)) void multiply(Warp& warp) {
    typedef float Row __attribute__((vector_size(32)));
    float a[8][4][8], b[8][4][4];
    widen(warp.a, &a[0][0][0], 256);
    widen(warp.value, &b[0][0][0], 128);
    Row b_rows[4][4];
    for (int t = 0; t < 4; ++t)
        for (int i = 0; i < 4; ++i)
            b_rows[t][i] = Row{b[0][t][i], b[1][t][i], b[2][t][i], b[3][t][i],
                               b[4][t][i], b[5][t][i], b[6][t][i], b[7][t][i]};
    for (int g = 0; g < 8; ++g) {
        Row upper = {}, lower = {};
        for (int t = 0; t < 4; ++t)
            for (int i = 0; i < 4; ++i) {
                upper += a[g][t][i / 2 * 4 + i % 2] * b_rows[t][i];
                lower += a[g][t][i / 2 * 4 + i % 2 + 2] * b_rows[t][i];
            }
        for (int t = 0; t < 4; ++t)
            warp.c[4 * g + t] +=
                Floats{upper[2 * t], upper[2 * t + 1], lower[2 * t], lower[2 * t + 1]};
    }
}

__attribute__((noinline)) void load_matrices(Warp& warp) {
    for (int lane = 0; lane < 32; ++lane)
        for (int i = 0; i < 4; ++i)
            warp.a[lane][i] = ((const u32*)warp.value[8 * i + lane / 4])[lane % 4];
}
}  // namespace

void explain_stuck_warp(u32 index) {
    Warp& warp = warps[index];
    u32 lane = __builtin_ctz(warp.waiting), mask = warp.call[lane], absent = mask;
    const char* name = NAMES[warp.call[lane] >> 32];
    thread = 32 * index + lane;
    if (mask & warp.exited)
        fault(warp.site[lane], "%s names exited lanes %08x", name, mask & warp.exited);
    FOR_LANES(other, warp.waiting)
        if (warp.call[other] == warp.call[lane]) absent &= ~(1u << other);
    fault(warp.site[lane], "deadlock: %s needs lanes %08x, which wait elsewhere", name, absent);
}

EXPORT u64 emu_collective(Collective op, u32 mask, u64 value, int operand, int width) {
    Warp& warp = warps[thread / 32];
    u32 lane = thread % 32;
    warp.value[lane] = value;
    warp.operand[lane] = operand;
    warp.width[lane] = width;
    if (arrives_last(warp, op, mask, CALLER)) {
        complete(warp, op, mask);
        resume_lanes(mask);
    } else {
        run_another_thread();
    }
    return warps[thread / 32].result[thread % 32];
}

EXPORT Floats emu_mma(Words a, u32 b0, u32 b1, Floats c) {
    Warp& warp = warps[thread / 32];
    u32 lane = thread % 32;
    warp.a[lane] = a;
    warp.value[lane] = (u64)b1 << 32 | b0;
    warp.c[lane] = c;
    if (arrives_last(warp, MMA, ~0u, CALLER)) {
        multiply(warp);
        resume_lanes(~0u);
    } else {
        run_another_thread();
    }
    return warps[thread / 32].c[thread % 32];
}

EXPORT Words emu_ldmatrix(const void* row) {
    require_shared<READ>(row, CALLER);
    Warp& warp = warps[thread / 32];
    warp.value[thread % 32] = (u64)row;
    if (arrives_last(warp, LDMATRIX, ~0u, CALLER)) {
        load_matrices(warp);
        resume_lanes(~0u);
    } else {
        run_another_thread();
    }
    return warps[thread / 32].a[thread % 32];
}
}  // namespace emu
