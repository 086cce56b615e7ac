// What a compiled kernel calls in the runtime. No standard headers: they would dominate the time
// a kernel takes to compile.
#pragma once

namespace emu {
using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned;
using u64 = unsigned long long;
typedef float Floats __attribute__((vector_size(16)));
typedef u32 Words __attribute__((vector_size(16)));

enum Collective : u32 {
    SYNCWARP, SHFL, SHFL_UP, SHFL_DOWN, SHFL_XOR, BALLOT, MATCH_ANY, MMA, LDMATRIX
};

struct Index {
    u32 x, y, z;
};
}  // namespace emu

#pragma GCC visibility push(default)
extern "C" {
// Returns how many threads passed a true predicate. `line` tells barriers apart, as a return
// address cannot: the optimiser may duplicate a call.
int emu_barrier(int predicate, int line);
emu::u64 emu_collective(emu::Collective, emu::u32 mask, emu::u64 value, int operand, int width);
emu::Floats emu_mma(emu::Words a, emu::u32 b0, emu::u32 b1, emu::Floats c);
emu::Words emu_ldmatrix(const void* row);
void emu_copy_async(void* target, const void* source);
void emu_commit_copies();
void emu_wait_for_copies(emu::u32 pending);
void emu_atomic(const void* address, emu::u32 size, const void* site);
[[noreturn]] void emu_trap(const char* cause);
__attribute__((const)) void* emu_dynamic_shared();
__attribute__((const)) void* emu_static_shared(
    const void* key, const char* name, emu::u32 size, emu::u32 alignment);
}
#pragma GCC visibility pop
