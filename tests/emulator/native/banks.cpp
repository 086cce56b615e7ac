// Counts the passes that shared memory would take over each warp-wide access.
//
// Lanes do not run in step here, so the n-th time each lane of a warp reaches one instruction
// since the last barrier is taken to be one access.
#include <map>
#include <vector>

#include "runtime.h"

namespace emu {
namespace {
// Mirrored in runtime.py.
struct Tally {
    const void* site;
    u64 kind, size, accesses, passes, worst;
};

struct Trace {
    Access kind;
    u32 size;
    std::vector<u32> offsets[32];
};

std::map<std::pair<const void*, u32>, Trace> traces;  // by site and warp
std::map<const void*, Tally> tallies;

// A pass serves one word from each of 32 banks, to any number of lanes. Accesses of 8 and 16 bytes
// go by half and quarter warps.
u32 passes(const Trace& trace, size_t n) {
    u32 group = trace.size <= 4 ? 32 : trace.size <= 8 ? 16 : 8, total = 0;
    for (u32 first = 0; first < 32; first += group) {
        u32 depth[32] = {}, served[32][32], deepest = 0;
        for (u32 lane = first; lane < first + group; ++lane) {
            if (n >= trace.offsets[lane].size()) continue;
            u32 word = trace.offsets[lane][n] / 4, bank = word % 32, i = 0;
            while (i < depth[bank] && served[bank][i] != word) ++i;
            if (i == depth[bank]) served[bank][depth[bank]++] = word;
            if (depth[bank] > deepest) deepest = depth[bank];
        }
        total += deepest;
    }
    return total;
}
}  // namespace

void note_banks(u32 offset, u32 size, Access kind, const void* site) {
    Trace& trace = traces[{site, thread / 32}];
    trace.kind = kind, trace.size = size;
    trace.offsets[thread % 32].push_back(offset);
}

void flush_banks() {
    for (auto& [key, trace] : traces) {
        Tally& tally = tallies[key.first];
        tally.site = key.first, tally.kind = trace.kind, tally.size = trace.size;
        for (size_t n = 0; u32 taken = passes(trace, n); ++n) {
            ++tally.accesses;
            tally.passes += taken;
            if (taken > tally.worst) tally.worst = taken;
        }
    }
    traces.clear();
}

EXPORT bool emu_pop_tally(Tally* out) {
    if (tallies.empty()) return false;
    *out = tallies.begin()->second;
    tallies.erase(tallies.begin());
    return true;
}
}  // namespace emu
