// Lays out shared memory: each variable apart from the rest, so that an overrun hits a gap.
#include <cstdio>

#include "runtime.h"

namespace emu {
namespace {
constexpr u32 DYNAMIC_OFFSET = 1 << 16, STATIC_OFFSET = 6 << 16, GAP = 4096, MAX_VARIABLES = 64;
constexpr u32 STATIC_LIMIT = 48 * 1024;

struct Variable {
    const void* key;
    const char* name;
    u32 offset, size;
};

Variable variables[MAX_VARIABLES];  // the dynamic part first, then static ones as they are reached
u32 count, static_bytes;

void poison(const Variable& variable) {
    u32* words = (u32*)(arena + variable.offset);
    for (u32 i = 0, n = (variable.size + 3) / 4; i < n; ++i) words[i] = POISON;
}

void add(Variable variable) {
    variables[count++] = variable;
    set_mapped(variable.offset, variable.size, true);
    poison(variable);
}
}  // namespace

void open_shared() {
    count = static_bytes = 0;
    add({nullptr, "dynamic shared memory", DYNAMIC_OFFSET, launch->dynamic_shared});
}

void close_shared() {
    for (u32 i = 0; i < count; ++i) set_mapped(variables[i].offset, variables[i].size, false);
    count = 0;
}

void poison_shared() {
    for (u32 i = 0; i < count; ++i) poison(variables[i]);
}

void describe_shared(u32 offset, char (&text)[128]) {
    const Variable* nearest = variables;
    for (u32 i = 1; i < count; ++i)
        if (offset + GAP / 2 >= variables[i].offset) nearest = variables + i;
    snprintf(text, sizeof text, "byte %d of %s (%u bytes)", int(offset - nearest->offset),
             nearest->name, nearest->size);
}

void shared_out_of_bounds(u32 offset, u32 size, Access kind, const void* site) {
    char place[128];
    describe_shared(offset, place);
    fault(site, "out-of-bounds shared %s of %u bytes at %s", ACCESS_NAMES[kind], size, place);
}

EXPORT void* emu_dynamic_shared() { return arena + DYNAMIC_OFFSET; }

EXPORT void* emu_static_shared(const void* key, const char* name, u32 size, u32 alignment) {
    for (u32 i = 1; i < count; ++i)
        if (variables[i].key == key) return arena + variables[i].offset;
    if (!launch) return nullptr;
    static_bytes = (static_bytes + alignment - 1) / alignment * alignment + size;
    if (static_bytes > STATIC_LIMIT || count == MAX_VARIABLES)
        fault(CALLER, "static shared memory reaches %u bytes in %u variables; the limit is %u",
              static_bytes, count, STATIC_LIMIT);
    if (static_bytes + launch->dynamic_shared > launch->shared_ceiling)
        fault(CALLER, "%u bytes of static and %u of dynamic shared memory exceed the limit of %u",
              static_bytes, launch->dynamic_shared, launch->shared_ceiling);
    const Variable& last = variables[count - 1];
    u32 offset = count == 1 ? STATIC_OFFSET : (last.offset + last.size) / GAP * GAP + 2 * GAP;
    // A variable that did not ask for vector alignment does not get it. Those aligned to 8 do,
    // because a hook cannot tell a 16-byte struct of them from a float4.
    if (alignment <= 4) offset += 4;
    add({key, name, offset, size});
    return arena + offset;
}
}  // namespace emu
