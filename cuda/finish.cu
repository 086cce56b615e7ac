// The last step of every plan: a query's best k candidates, in order of (score, id).
//
// Reads   scores     float [nq, width], with slots i64 [nq, width]; slot -1 is no candidate
//         found      int   [nq], how many were offered; null means `width`
//         ids        i64   [slots]
// Writes  distances  float [nq, k]   scores times `to_distance`
//         results    i64   [nq, k]   ids or, with `as_slots`, slots
//         status     u8    [nq]      gains `if_padded`, and `if_overflowed` where found > width
//
// A block owns one query, and uses `most` entries (see block_entries).
#include "select.cuh"

struct Candidates {
    const float* scores;
    const i64 *slots, *ids;

    DEVICE unsigned key(int i) const { return slots[i] < 0 ? NO_KEY : key_of(scores[i]); }
    DEVICE u64 tie(int i) const { return ids[slots[i]]; }
};

KERNEL __launch_bounds__(1024) finish(
    const float* scores, const i64* slots, const int* found, const i64* ids, float* distances,
    i64* results, u8* status, Entry* scratch, int width, int k, int most, double to_distance,
    int as_slots, int if_padded, int if_overflowed) {
    const i64 query = blockIdx.x;
    const int offered = found ? found[query] : width;
    int n = offered;
    n = min(n, width);  // bound
    const Candidates candidates = {scores + query * width, slots + query * width, ids};
    Entry* best = block_entries(scratch, most);
    const int count = select_best(candidates, n, k, most, best);

    for (i64 i = threadIdx.x; i < k; i += blockDim.x) {
        const bool real = i < count;
        distances[query * k + i] = (real ? score_of(best[i].key) : INF) * to_distance;
        results[query * k + i] =
            !real ? -1 : as_slots ? candidates.slots[best[i].index] : (i64)best[i].tie;
    }
    if (threadIdx.x == 0)
        status[query] |= (count < k ? if_padded : 0) | (offered > width ? if_overflowed : 0);
}
