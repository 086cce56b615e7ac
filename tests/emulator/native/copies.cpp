// Asynchronous copies into shared memory. One writes poison when it starts and its bytes when it
// is waited for, so the race checker sees a write at both ends.
#include <vector>

#include "runtime.h"

namespace emu {
namespace {
struct Copy {
    Words* target;
    Words value;
    u32 group;
};

struct InFlight {
    std::vector<Copy> copies;  // oldest first
    u32 committed;             // groups so far
};

InFlight in_flight[MAX_THREADS];
bool any_copies;
}  // namespace

void forget_copies() {
    if (!any_copies) return;
    for (InFlight& own : in_flight) own.copies.clear();
    any_copies = false;
}

EXPORT void emu_copy_async(void* target, const void* source) {
    require_global(source, CALLER);
    require_shared<WRITE>(target, CALLER);
    InFlight& own = in_flight[thread];
    own.copies.push_back({(Words*)target, *(const Words*)source, own.committed});
    *(Words*)target = Words{} + POISON;
    any_copies = true;
}

EXPORT void emu_commit_copies() { ++in_flight[thread].committed; }

EXPORT void emu_wait_for_copies(u32 pending) {
    InFlight& own = in_flight[thread];
    auto copy = own.copies.begin();
    for (; copy != own.copies.end() && own.committed - copy->group > pending; ++copy) {
        require_shared<WRITE>(copy->target, CALLER);
        *copy->target = copy->value;
    }
    own.copies.erase(own.copies.begin(), copy);
}
}  // namespace emu
