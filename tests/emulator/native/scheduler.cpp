// Runs a grid: a fiber per thread, each going until it has to wait, in a seeded random order.
#include <sys/mman.h>

#include <cstdarg>
#include <cstdio>
#include <cstdlib>

#include "fiber.h"
#include "runtime.h"

extern "C" {
__attribute__((visibility("default"))) emu::Index threadIdx, blockIdx, blockDim, gridDim;
}

namespace emu {
namespace {
constexpr u64 STACK_BYTES = SLOT_BYTES / MAX_THREADS, GUARD_BYTES = 1 << 16;

struct Fiber {
    Context context;
    Index index;
};

struct Barrier {
    u32 arrived, votes, first_thread;
    int line;
    const void* site;
};

Fiber fibers[MAX_THREADS];
Context host;
Barrier barrier;
u32 threads, running, ready_warps, barrier_result;
u64 random_state;

u32 random_bits() {
    random_state = random_state * 6364136223846793005ull + 1442695040888963407ull;
    return random_state >> 32;
}

u32 random_member(u32 mask) {
    u32 start = random_bits() >> 27;
    return (__builtin_ctz(mask >> start | mask << (-start & 31)) + start) & 31;
}

u32 lanes_of(u32 warp) { return threads - 32 * warp >= 32 ? ~0u : (1u << threads % 32) - 1; }

void make_all_ready() {
    u32 count = (threads + 31) / 32;
    for (u32 w = 0; w < count; ++w) warps[w].ready = lanes_of(w);
    ready_warps = (1ull << count) - 1;
}

[[noreturn]] void leave() {
    Context abandoned;
    switch_context(&abandoned, &host);
    __builtin_unreachable();
}

[[noreturn]] __attribute__((noinline)) void nothing_ready() {
    if (running == 0) leave();
    for (u32 w = 0; 32 * w < threads; ++w)
        if (warps[w].waiting) explain_stuck_warp(w);
    thread = barrier.first_thread;
    fault(barrier.site, "divergent barrier: %u threads wait at __syncthreads, but %u have exited",
          barrier.arrived, threads - running);
}

__attribute__((always_inline)) inline void run_lane_of(u32 w) {
    u32 lane = random_member(warps[w].ready);
    warps[w].ready ^= 1u << lane;
    Fiber &from = fibers[thread], &to = fibers[thread = 32 * w + lane];
    threadIdx = to.index;
    switch_context(&from.context, &to.context);
}

[[noreturn]] void thread_main() {
    launch->entry(launch->arguments);
    warps[thread / 32].exited |= 1u << thread % 32;
    --running;
    run_another_thread();
    __builtin_unreachable();
}

__attribute__((noinline)) void run_block() {
    char* stacks = arena + STACK_SLOT * SLOT_BYTES;
    for (u32 t = 0; t < threads; ++t) {
        // Staggered, or the tops of all stacks would compete for one cache set.
        char* top = stacks + (t + 1) * STACK_BYTES - t % 128 * 448 - ENTRY_OFFSET;
        fibers[t].context = {top, nullptr, (void*)thread_main};
    }
    for (u32 w = 0; 32 * w < threads; ++w) warps[w].waiting = 0, warps[w].exited = ~lanes_of(w);
    barrier = {};
    running = threads;
    make_all_ready();
    poison_shared();
    forget_copies();
    order_block();
    u32 w = random_member(ready_warps), lane = random_member(warps[w].ready);
    warps[w].ready ^= 1u << lane;
    thread = 32 * w + lane;
    threadIdx = fibers[thread].index;
    switch_context(&host, &fibers[thread].context);
}

Index unflatten(u64 i, Index shape) {
    return {u32(i % shape.x), u32(i / shape.x % shape.y), u32(i / shape.x / shape.y)};
}

void run_grid() {
    u64 blocks = (u64)gridDim.x * gridDim.y * gridDim.z;
    u64* order = (u64*)malloc(blocks * sizeof(u64));
    if (!order) {
        snprintf(launch->fault, sizeof launch->fault, "%llu blocks are too many", blocks);
        return;
    }
    for (u64 i = 0; i < blocks; ++i) {
        u64 j = random_bits() % (i + 1);
        order[i] = order[j];
        order[j] = i;
    }
    for (u64 i = 0; i < blocks && !launch->fault[0]; ++i) {
        blockIdx = unflatten(order[i], gridDim);
        run_block();
    }
    free(order);
}
}  // namespace

void fault(const void* site, const char* format, ...) {
    Index t = fibers[thread].index;
    int used = snprintf(launch->fault, sizeof launch->fault,
                        "block (%u, %u, %u), thread (%u, %u, %u): ", blockIdx.x, blockIdx.y,
                        blockIdx.z, t.x, t.y, t.z);
    va_list values;
    va_start(values, format);
    vsnprintf(launch->fault + used, sizeof launch->fault - used, format, values);
    va_end(values);
    launch->fault_site = site;
    leave();
}

// Stays within a warp while it can, which keeps that warp's stacks in cache.
void run_another_thread() {
    u32 w = thread / 32;
    if (!LIKELY(warps[w].ready)) {
        ready_warps &= ~(1u << w);
        if (!ready_warps) nothing_ready();
        w = random_member(ready_warps);
    }
    run_lane_of(w);
}

// Now and then another warp cuts in, so that warps interleave between barriers too.
void resume_lanes(u32 mask) {
    u32 w = thread / 32;
    warps[w].ready |= mask;
    run_lane_of(random_bits() >> 29 ? w : random_member(ready_warps));
}

EXPORT int emu_barrier(int predicate, int line) {
    if (barrier.arrived == 0) barrier = {0, 0, thread, line, CALLER};
    if (line != barrier.line)
        fault(CALLER, "divergent barrier: at the one on line %d, while thread %u waits on line %d",
              line, barrier.first_thread, barrier.line);
    barrier.votes += predicate != 0;
    if (++barrier.arrived < threads) {
        run_another_thread();
    } else {
        barrier_result = barrier.votes;
        barrier.arrived = 0;
        order_block();
        make_all_ready();
        run_lane_of(random_member(ready_warps));
    }
    return barrier_result;
}

EXPORT void emu_trap(const char* cause) { fault(CALLER, "%s", cause); }

EXPORT char* emu_reserve() {
    void* start = mmap(nullptr, SLOTS * SLOT_BYTES, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (start == MAP_FAILED) return nullptr;
    // A huge page for each small array would exhaust the host, and so would a core dump.
    madvise(start, SLOTS * SLOT_BYTES, MADV_NOHUGEPAGE);
    madvise(start, SLOTS * SLOT_BYTES, MADV_DONTDUMP);
    arena = (char*)start;
    for (u64 t = 0; t < MAX_THREADS; ++t)
        mprotect(arena + STACK_SLOT * SLOT_BYTES + t * STACK_BYTES, GUARD_BYTES, PROT_NONE);
    return arena;
}

EXPORT void emu_discard(void* start, u64 bytes) { madvise(start, bytes, MADV_DONTNEED); }

EXPORT void emu_launch(Launch* request) {
    launch = request;
    gridDim = launch->grid;
    blockDim = launch->block;
    threads = blockDim.x * blockDim.y * blockDim.z;
    for (u32 t = 0; t < threads; ++t) fibers[t].index = unflatten(t, blockDim);
    random_state = launch->seed;
    random_bits();
    select_device(launch->device);
    rewind_clock();
    open_shared();
    unsigned long mode = float_mode();
    set_float_mode(mode | FLUSH_DENORMALS);
    run_grid();
    set_float_mode(mode);
    flush_banks();
    close_shared();
    launch = nullptr;
}
}  // namespace emu
