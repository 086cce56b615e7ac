// Gives the gemm plan's survivors the very floats that the other plans give them.
//
// Reads    x       float [nq, m, dsub], codebooks float [m, KSUB, dsub] times the table's factor
//          codes, terms   the lists
//          slots   i64   [nq, room], found int [nq]
// Changes  scores  float [nq, room] from bases to scores
//
// A block owns one query, a warp one survivor at a time, and a lane one subspace of each block:
// lane_sum is the tree of add_block. A query that overflowed is left for another plan.
#include "tables.cuh"

KERNEL gemm_rescore(
    const float* __restrict__ x, const float* __restrict__ codebooks, const u8* __restrict__ codes,
    const float* __restrict__ terms, const i64* __restrict__ slots, const int* found, float* scores,
    int room, int m, int dsub, int metric) {
    const i64 query = blockIdx.x;
    const int count = found[query];
    if (count > room) return;  // bound
    for (int i = threadIdx.x / 32; i < count; i += blockDim.x / 32) {
        const i64 at = query * room + i, slot = slots[at];
        const float term = terms ? terms[slot] : 0.0f;
        float sum = 0;
        for (int block = 0; block < block_count(m); ++block) {
            const int s = 32 * block + lane_index();
            float entry = 0;
            if (s < m) {
                const i64 word = s * KSUB + codes[code_address(slot, s, m)];
                entry = table_entry(x + (query * m + s) * dsub, codebooks + word * dsub, dsub);
            }
            sum += lane_sum(entry);
        }
        if (lane_index() == 0) scores[at] = metric_score(metric, scores[at], sum, term);
    }
}
