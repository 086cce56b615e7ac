// The fused plan's scan: scores against a running threshold, and no distance written out.
//
// Reads   codes   in the layout of codes.cuh
//         terms   float [slots], null for IP; mask u8 [slots] or null; ids i64 [slots], for ties
//         tables  float [nq, blocks, KSUB, 32] and spans Span [nq, nprobe], from fused_setup
// Writes  scores  float [nq, splits * most], with slots i64 [nq, splits * most]
//         found   int   [nq], the number written. They include the query's best k.
//
// Block (query, split) takes an equal share of the query's tiles, and each warp a run of those.
// Shared memory: `resident` blocks of the table, then a slot and a key for each of
// `most + ROWS * THREADS` candidates. A longer table passes through in pieces, every round.
#include "fused.cuh"
#include "select.cuh"

constexpr int WARPS = THREADS / 32;

// The candidates so far. A round starts with at most `most`, so it cannot overflow.
struct Pool {
    i64* slots;
    unsigned* keys;
    int* count;
    const i64* ids;
    int most;

    DEVICE unsigned key(int i) const { return keys[i]; }
    DEVICE u64 tie(int i) const { return ids[slots[i]]; }

    // Returns whether the pool now needs thinning.
    DEVICE bool add(unsigned key, i64 slot) const {
        const int place = atomicAdd(count, 1);
        keys[place] = key, slots[place] = slot;
        return place >= most;
    }
};

// Thins the pool in place, a strip at a time, and returns the worst key that can still win.
// Threads may add again as soon as they return, so `crowded` covers the places taken here too.
DEVICE unsigned thin(const Pool& pool, int k, bool& crowded) {
    const int n = *pool.count;
    const Entry cutoff = find_cutoff(pool, n, k, (k + pool.most) / 2);
    if (threadIdx.x == 0) *pool.count = 0;
    for (int strip = 0; strip < n; strip += THREADS) {
        const int i = strip + threadIdx.x;
        const unsigned key = i < n ? pool.keys[i] : NO_KEY;
        const bool stays = within(cutoff, pool, key, i);
        const i64 slot = stays ? pool.slots[i] : 0;
        __syncthreads();
        if (stays) crowded |= pool.add(key, slot);
    }
    return cutoff.key;
}

// The first probe that ends after `tile`, or the last.
DEVICE int find_probe(const Span* spans, int nprobe, int tile) {
    int low = 0;
    for (int high = nprobe - 1; low < high;) {
        const int middle = (low + high) / 2;
        if (spans[middle].end > tile) high = middle;
        else low = middle + 1;
    }
    return low;
}

DEVICE void copy_tables(float* shared, const float* tables, int blocks) {
#pragma unroll 4
    for (int i = threadIdx.x; i < blocks * (TABLE_FLOATS / 4); i += THREADS)
        ((float4*)shared)[i] = ((const float4*)tables)[i];
}

KERNEL __launch_bounds__(THREADS, BLOCKS) fused_scan(
    const u8* __restrict__ codes, const float* __restrict__ terms, const u8* __restrict__ mask,
    const i64* __restrict__ ids, const float* __restrict__ tables, const Span* __restrict__ spans,
    float* scores, i64* slots, int* found, int nprobe, int m, int resident, int metric, int epoch,
    int k, int most) {
    extern __shared__ __align__(16) float shared_tables[];
    __shared__ int count;
    i64* pool_slots = (i64*)(shared_tables + resident * TABLE_FLOATS);
    unsigned* pool_keys = (unsigned*)(pool_slots + most + ROWS * THREADS);
    const Pool pool = {pool_slots, pool_keys, &count, ids, most};
    const i64 query = blockIdx.x;
    const int blocks = block_count(m);
    tables += query * blocks * TABLE_FLOATS;
    spans += query * nprobe;

    const int tiles = spans[nprobe - 1].end, rounds = ceil_div(tiles, gridDim.y * WARPS);
    if (blockIdx.y * WARPS * rounds >= tiles) return;
    int tile = (blockIdx.y * WARPS + threadIdx.x / 32) * rounds;
    int probe = find_probe(spans, nprobe, tile);
    Span span = spans[probe];
    unsigned threshold = NO_KEY - 1;
    bool crowded = false;
    if (threadIdx.x == 0) count = 0;

    for (int round = 0; round < rounds; ++round, ++tile) {
        while (tile >= span.end && tile < tiles) span = spans[++probe];
        // This lane's rows are `first + 32 r`, while 32 r < left.
        const int position = min(tile - span.begin, span.end - span.begin) * (32 * ROWS);
        const int warp_left = span.count - position, left = warp_left - lane_index();
        const i64 first = span.first + position + lane_index();
        const uint4* chunks = (const uint4*)codes + first_chunk(first, m);
        float sums[ROWS] = {}, row_terms[ROWS] = {};
#pragma unroll
        for (int r = 0; r < ROWS; ++r) {
            if (32 * r >= left) continue;  // bound
            if (terms) row_terms[r] = terms[first + 32 * r];
        }
        for (int block = 0, held = 0; block < blocks; ++block, ++held) {
            CodeBlock loaded[ROWS] = {};
#pragma unroll
            for (int r = 0; r < ROWS; ++r) {
                if (32 * r >= left) continue;  // bound
                loaded[r] = load_block(chunks + 32 * r * chunk_count(m), block, m);
            }
            if (held == resident) {
                held = 0;
                __syncthreads();
            }
            if (held == 0 && (round == 0 || resident < blocks)) {
                const int piece = min(resident, blocks - block);
                copy_tables(shared_tables, tables + block * TABLE_FLOATS, piece);
                __syncthreads();
            }
            if (warp_left > 0)
                add_block(sums, loaded, shared_tables, held, first & 31, is_whole(block, m));
        }
#pragma unroll
        for (int r = 0; r < ROWS; ++r) {
            if (32 * r >= left) continue;  // bound
            const unsigned key = key_of(metric_score(metric, span.base, sums[r], row_terms[r]));
            if (key <= threshold && (!mask || mask[first + 32 * r] > epoch))
                crowded |= pool.add(key, first + 32 * r);
        }
        if (__syncthreads_or(crowded)) {
            crowded = false;
            threshold = min(threshold, thin(pool, k, crowded));
        }
    }
    __syncthreads();
    const i64 out = query * gridDim.y * most;
    for (int i = threadIdx.x; i < count; i += THREADS) {
        const int place = atomicAdd(&found[query], 1);
        scores[out + place] = score_of(pool.keys[i]), slots[out + place] = pool.slots[i];
    }
}
