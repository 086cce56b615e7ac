// State shared by the parts of the runtime. One launch runs at a time, one block at a time.
// runtime.py compiles the parts as one translation unit.
#pragma once
#include <cstdint>
#include <cstring>

#include "../device/abi.h"

#define EXPORT extern "C" __attribute__((visibility("default")))
#define CALLER __builtin_return_address(0)
#define LIKELY(x) __builtin_expect(!!(x), 1)

namespace emu {
// Memory is one reservation cut into slots, an allocation to a slot. So a bounds check is one
// lookup, and an index must be wrong by a gigabyte to land in another array. Mirrored in memory.py.
constexpr u64 SLOT_BITS = 30, SLOT_BYTES = 1ull << SLOT_BITS, SLOTS = 16384, DEVICES = 2;
constexpr u64 SHARED_SLOT = 0, STACK_SLOT = 1;
constexpr u32 SHARED_SPAN = 1 << 20;
constexpr u32 MAX_THREADS = 1024;
// A NaN as a half or a float, and a large integer. Unlike all ones, it is not a plausible -1.
constexpr u32 POISON = 0x7ffb7ffb;

// RELAXED is a volatile read; volatile writes count as ATOMIC.
enum Access : u32 { READ, WRITE, ATOMIC, RELAXED };
constexpr const char* ACCESS_NAMES[] = {"read", "write", "atomic update", "volatile read"};

// Mirrored in runtime.py.
struct Launch {
    void (*entry)(void**);
    void** arguments;
    const char* const* image;  // start and end of the kernel's library, which holds its constants
    Index grid, block;
    u32 dynamic_shared, shared_ceiling, device, count_banks;
    u64 seed;
    const void* fault_site;
    char fault[512];
};

struct Warp {
    u32 ready, waiting, exited;  // lane masks; `waiting` is for warp collectives only
    u32 synced_at;               // clock of the last __syncwarp of all 32 lanes
    u32 partly_synced_at;        // and of fewer
    u32 stint;                   // names this warp's run since it last synchronised in any way
    u64 call[32];                // collective << 32 | mask
    const void* site[32];
    u64 value[32], result[32];
    int operand[32], width[32];
    Words a[32];
    Floats c[32];
};

inline char* arena;
inline Launch* launch;
inline Warp warps[MAX_THREADS / 32];
inline u32 thread;  // the running one, numbered within its block

// scheduler.cpp
[[noreturn]] void fault(const void* site, const char* format, ...)
    __attribute__((format(printf, 2, 3), cold));
void run_another_thread();
void resume_lanes(u32 mask);

// collectives.cpp
void explain_stuck_warp(u32 index);

// shared.cpp
void open_shared();
void close_shared();
void poison_shared();
[[noreturn]] void shared_out_of_bounds(u32 offset, u32 size, Access, const void* site);
void describe_shared(u32 offset, char (&text)[128]);

// races.cpp
inline u32 epoch;  // clock of the last block barrier
// Words that several warps have read since `epoch`; one more read can teach nothing.
alignas(16) inline u32 settled[SHARED_SPAN / 4];
void rewind_clock();
void set_mapped(u32 offset, u32 size, bool mapped);
void order_block();
void order_lanes(u32 mask);
template <Access kind>
__attribute__((always_inline)) inline void track_shared(u32 offset, u32 size, const void* site);

// hooks.cpp
void select_device(u32 device);
// Check the 16-byte operand of an instruction that is tied to one kind of memory.
template <Access kind>
void require_shared(const void* address, const void* site);
void require_global(const void* address, const void* site);

// copies.cpp
void forget_copies();

// banks.cpp
void note_banks(u32 offset, u32 size, Access, const void* site);
void flush_banks();
}  // namespace emu
