// Finds conflicting shared-memory accesses that no barrier separates, whichever ran first.
//
// A clock ticks at every __syncthreads and __syncwarp. Each word remembers, for each kind of
// access, who made one since the last barrier and when. A word touched in parts splits into bytes.
#include "runtime.h"

namespace emu {
namespace {
constexpr u8 NOBODY = 255;
constexpr u32 TICK = 32;  // so that a time plus a warp's number is unique

struct Cell {
    u32 time[4], lanes[4];  // by Access; `lanes` are those of `warp`
    u8 warp[4];
    u8 other_warp[4];  // a second warp that made such an access, or NOBODY if there is none
    u32 split_at;      // the last time that its bytes were tracked apart
    u32 mapped;        // how many of its bytes belong to a variable
};

Cell words[SHARED_SPAN / 4], bytes[SHARED_SPAN];
u32 clock;
// The stint in which one warp alone has been reading a word that is safe for all its lanes.
// Further reads in that stint need only add their lane.
u32 reading[SHARED_SPAN / 4];
u32 known[MAX_THREADS][32];  // [t][l]: thread t is ordered after what lane l did before this time

constexpr bool conflict(Access a, Access b) {
    return a == WRITE || b == WRITE || (a == READ && b == ATOMIC) || (a == ATOMIC && b == READ);
}

// Those of `lanes` whose accesses at `time` are not ordered before the running thread.
__attribute__((noinline)) u32 unordered(u32 lanes, u32 time) {
    for (u32 lane = 0; lane < 32; ++lane) lanes &= ~(u32(time < known[thread][lane]) << lane);
    return lanes & ~(1u << thread % 32);
}

__attribute__((noinline)) void require_order(
    const Cell& cell, Access earlier, Access kind, u32 offset, const void* site) {
    u32 w = thread / 32, time = cell.time[earlier];
    char place[128];
    if (cell.warp[earlier] != w || cell.other_warp[earlier] != NOBODY) {
        describe_shared(offset, place);
        fault(site, "shared-memory race: %s at %s, with no barrier since the %s by warp %u",
              ACCESS_NAMES[kind], place, ACCESS_NAMES[earlier],
              cell.warp[earlier] != w ? cell.warp[earlier] : cell.other_warp[earlier]);
    }
    if (time < warps[w].synced_at) return;
    if (u32 lanes = unordered(cell.lanes[earlier], time)) {
        describe_shared(offset, place);
        fault(site, "shared-memory race: %s at %s, with no __syncwarp since the %s by lane %u",
              ACCESS_NAMES[kind], place, ACCESS_NAMES[earlier], __builtin_ctz(lanes));
    }
}

template <Access kind>
__attribute__((always_inline)) inline void track(Cell& cell, u32 offset, const void* site) {
    u32 w = thread / 32, me = 1u << thread % 32;
#pragma GCC unroll 4
    for (u32 k = 0; k < 4; ++k) {
        if (!conflict(Access(k), kind) || cell.time[k] < epoch) continue;
        bool one_warp = cell.warp[k] == w && cell.other_warp[k] == NOBODY;
        if (!one_warp || (cell.lanes[k] != me && cell.time[k] >= warps[w].synced_at))
            require_order(cell, Access(k), kind, offset, site);
    }
    if (kind == WRITE || cell.time[kind] < epoch) {
        cell.warp[kind] = w, cell.other_warp[kind] = NOBODY, cell.lanes[kind] = me;
    } else if (cell.warp[kind] != w) {
        cell.other_warp[kind] = w;
    } else if (cell.time[kind] < warps[w].synced_at) {
        cell.lanes[kind] = me;
    } else {
        if (cell.time[kind] < warps[w].partly_synced_at)
            cell.lanes[kind] = unordered(cell.lanes[kind], cell.time[kind]);
        cell.lanes[kind] |= me;
    }
    cell.time[kind] = clock;
}

template <Access kind>
__attribute__((noinline)) void track_bytes(u32 offset, u32 size, const void* site) {
    for (u32 at = offset; at < offset + size; ++at) {
        Cell& word = words[at / 4];
        if (at % 4 >= word.mapped) shared_out_of_bounds(offset, size, kind, site);
        if (word.split_at < epoch)
            for (u32 i = 0; i < 4; ++i) bytes[at / 4 * 4 + i] = word;
        word.split_at = clock;
        reading[at / 4] = 0;
        track<kind>(bytes[at], at, site);
    }
}

void allow_shortcuts(const Cell& word, u32 index) {
    const Warp& warp = warps[thread / 32];
    u32 safe_before = warp.synced_at > epoch ? warp.synced_at : epoch;
    if (word.other_warp[READ] != NOBODY) settled[index] = epoch;
    if (word.time[WRITE] < safe_before && word.time[ATOMIC] < safe_before)
        reading[index] = warp.stint;
}

template <Access kind>
__attribute__((noinline)) void track_words(u32 offset, u32 size, const void* site) {
    bool counting = launch->count_banks;
    if (counting) note_banks(offset, size, kind, site);
    if ((offset | size) % 4) return track_bytes<kind>(offset, size, site);
    for (u32 at = offset; at < offset + size; at += 4) {
        Cell& word = words[at / 4];
        if (word.mapped < 4) shared_out_of_bounds(offset, size, kind, site);
        if (word.split_at >= epoch) {
            track_bytes<kind>(at, 4, site);
            continue;
        }
        track<kind>(word, at, site);
        reading[at / 4] = 0;
        if (kind == READ && !counting) allow_shortcuts(word, at / 4);
    }
}
}  // namespace

template <Access kind>
void track_shared(u32 offset, u32 size, const void* site) {
    if (kind != READ || (offset | size) % 4) return track_words<kind>(offset, size, site);
    u32 first = offset / 4, stint = warps[thread / 32].stint, me = 1u << thread % 32;
    for (u32 i = 0; i < size / 4; ++i)
        if (reading[first + i] != stint) return track_words<kind>(offset, size, site);
    for (u32 i = 0; i < size / 4; ++i) words[first + i].lanes[READ] |= me;
}

void set_mapped(u32 offset, u32 size, bool mapped) {
    for (u32 at = 0; at < size; at += 4)
        words[(offset + at) / 4].mapped = !mapped ? 0 : size - at < 4 ? size - at : 4;
}

void order_block() {
    epoch = clock += TICK;
    for (u32 w = 0; w < MAX_THREADS / 32; ++w) warps[w].stint = clock + w;
    if (launch->count_banks) flush_banks();
}

void order_lanes(u32 mask) {
    Warp& warp = warps[thread / 32];
    clock += TICK;
    warp.stint = clock + thread / 32;
    if (mask == ~0u) {
        warp.synced_at = clock;
        return;
    }
    warp.partly_synced_at = clock;
    u32(*lanes)[32] = known + thread / 32 * 32;
    u32 merged[32] = {};
    for (u32 l = 0; l < 32; ++l)
        if (mask >> l & 1)
            for (u32 i = 0; i < 32; ++i)
                if (lanes[l][i] > merged[i]) merged[i] = lanes[l][i];
    for (u32 l = 0; l < 32; ++l)
        if (mask >> l & 1) merged[l] = clock;
    for (u32 l = 0; l < 32; ++l)
        if (mask >> l & 1) memcpy(lanes[l], merged, sizeof merged);
}

// Called between launches, long before the clock could wrap.
void rewind_clock() {
    if (clock < 1u << 31) return;
    clock = 0;
    memset(reading, 0, sizeof reading);
    memset(words, 0, sizeof words);
    memset(settled, 0, sizeof settled);
    memset(known, 0, sizeof known);
    for (Warp& warp : warps) warp.synced_at = warp.partly_synced_at = 0;
}
}  // namespace emu
