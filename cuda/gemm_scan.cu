// The gemm plan's scan: THREADS vectors of one list against all the queries that probe it.
//
// Reads   codes, terms, mask, offsets, counts   the lists
//         items      int2 [blocks]: a list, and a position in it
//         starts, pairs, pair_bases             from gemm_group.cu
//         queries    u16  [nq, slabs * STEPS * 32], codebooks u16 [m, KSUB, pieces, PIECE]
// With SEEDING, over the seed pairs only:
// Lowers  bins       unsigned [nq, room] to keys of upper bounds; room is a power of two
// Otherwise, for each vector whose lower bound reaches the pair's limit:
// Writes  scores     float [nq, room] (the pair's base) and slots i64 [nq, room], in no order
//         found      int   [nq], which goes on counting past `room`
//
// A warp holds a *slab* of 32 vectors x STEPS steps in registers. Queries stream past through two
// stages of shared memory, QUERIES at a time. With one slab, a vector is decoded once. If WIDE,
// the sums of a whole stage stay in registers while the slabs go by.
#include "gemm.cuh"
#include "gemm_decode.cuh"

constexpr int TILES = WIDE ? QUERIES / 8 : 2;  // of 8 queries, summed at once
constexpr int COPIES = 4 * QUERIES / THREADS;  // queries that each thread helps to fetch
constexpr int QUEUE = 512;
static_assert(COPIES * THREADS == 4 * QUERIES, "four threads fetch each query");

// A bound on a score is ((product + error) * unit + base) * scale + bias. NaN marks no vector.
struct Vectors { float error[4], scale[4], bias[4]; };

// Survivors wait in shared memory, so that no global atomic's latency stalls the multiplying.
struct Survivors {
    const Pair* pairs;
    const float* pair_bases;
    float* scores;
    i64* slots;
    int* found;
    i64 first;
    int room;
    int2* queue;
    int* queued;

    DEVICE void write(int pair, int vector) const {
        const i64 query = pairs[pair].query;
        const int place = atomicAdd(&found[query], 1);
        if (place >= room) return;  // bound
        scores[query * room + place] = pair_bases[pair];
        slots[query * room + place] = first + vector;
    }

    DEVICE void add(int pair, int vector) const {
        const int place = atomicAdd(queued, 1);
        if (place < QUEUE) queue[place] = make_int2(pair, vector);
        else write(pair, vector);
    }
};

DEVICE int own_vector(int r) { return threadIdx.x / 32 * 32 + 8 * r + lane_index() / 4; }

// The products of 8 queries, at `tile`, with this warp's slab.
DEVICE void multiply(float (&sums)[2][4], const Operands& a, const uint4* tile) {
#pragma unroll
    for (int step = 0; step < STEPS; ++step) {
        const uint4 words = tile[step * 4 * QUERIES + lane_index()];
        const unsigned b[2][2] = {{words.x, words.y}, {words.z, words.w}};
#pragma unroll
        for (int i = 0; i < 4; ++i) mma_m16n8k16(sums[i % 2], a[step][i / 2][i % 2], b[i / 2]);
    }
}

// Column c of this lane's two.
DEVICE float bound(const float (&sums)[2][4], const Vectors& v, const Pair& pair, int r, int c) {
    const float product = sums[r / 2][r % 2 * 2 + c] + v.error[r];
    return fmaf(fmaf(product, pair.unit, pair.base), v.scale[r], v.bias[r]);
}

KERNEL __launch_bounds__(THREADS, BLOCKS) gemm_scan(
    const u8* __restrict__ codes, const float* __restrict__ terms, const u8* __restrict__ mask,
    const i64* __restrict__ offsets, const int* __restrict__ counts, const int2* __restrict__ items,
    const int* __restrict__ starts, const Pair* __restrict__ pairs, const float* pair_bases,
    const u16* queries, const u16* __restrict__ codebooks, unsigned* bins, float* scores,
    i64* slots, int* found, int room, int m, int pieces, int slab_count, int metric, int epoch,
    float relative, float absolute, float tiny) {
    __shared__ __align__(16) uint4 stages[2][STEPS * QUERIES * 4];  // [step, query, lane % 4]
    __shared__ __align__(16) Pair stage_pairs[2][QUERIES];
    __shared__ __align__(8) int2 queue[QUEUE];
    __shared__ int queued;
    const int2 item = items[blockIdx.x];
    const int begin = starts[2 * item.x], end = starts[2 * item.x + (SEEDING ? 1 : 2)];
    if (begin == end) return;
    const int slabs = WIDE ? slab_count : 1, count = counts[item.x] - item.y;
    const i64 first = offsets[item.x] + item.y;
    const Survivors survivors = {pairs, pair_bases, scores, slots, found, first, room, queue, &queued};
    const float side = SEEDING ? 1.0f : -1.0f;
    if (threadIdx.x == 0) queued = 0;

    // The queries of a stage are looked up one stage before they are fetched. Spare columns
    // repeat the last pair.
    int next_start = begin, next_slab = 0, next_queries[COPIES];
    auto next_pair = [&](int i) {
        int pair = next_start + i * (THREADS / 4) + threadIdx.x / 4;
        pair = min(pair, end - 1);  // bound
        return pair;
    };
    auto look_up = [&] {
#pragma unroll
        for (int i = 0; i < COPIES; ++i) next_queries[i] = pairs[next_pair(i)].query;
    };
    auto fetch = [&](int stage) {
#pragma unroll
        for (int i = 0; i < COPIES; ++i) {
            const int own = i * THREADS + threadIdx.x;
            const u16* row = queries + ((i64)next_queries[i] * slabs + next_slab) * (32 * STEPS);
#pragma unroll
            for (int step = 0; step < STEPS; ++step)
                copy_async(&stages[stage][step * 4 * QUERIES + own], row + 32 * step + own % 4 * 8);
            if (own % 4 == 0) copy_async(&stage_pairs[stage][own / 4], &pairs[next_pair(i)]);
        }
        commit_copies();
        if (++next_slab < slabs) return;
        next_slab = 0, next_start += QUERIES;
        look_up();
    };
    look_up();
    fetch(0);

    Decoder decoder = {{}, {}, codebooks, m, pieces};
    Vectors vectors;
#pragma unroll
    for (int r = 0; r < 4; ++r) {
        int vector = own_vector(r);
        vector = min(vector, count - 1);  // bound
        const i64 slot = first + vector;
        decoder.codes[r] = codes + 16 * first_chunk(slot, m), decoder.turns[r] = slot & 31;
        const bool live = own_vector(r) < count && (!mask || mask[slot] > epoch);
        vectors.scale[r] = metric == COSINE ? terms[slot] : 1.0f;
        vectors.bias[r] = live ? widen(metric == L2 ? terms[slot] : 0.0f, side, tiny) : NOT_A_NUMBER;
    }
    const bool busy = threadIdx.x / 32 * 32 < count;
    float squares[4] = {}, sums[TILES][2][4];
    Operands a;
    auto load_slab = [&](int slab, bool measure) {
        decode(a, decoder, slab * STEPS);
        if (!measure) return;
        add_squares(squares, a);
#pragma unroll
        for (int r = 0; r < 4; ++r) vectors.error[r] = side * (relative * sqrtf(squares[r]) + absolute);
    };
    if (!WIDE && busy) load_slab(0, true);

    for (int start = begin, slab = 0, stage = 0; start < end; stage ^= 1) {
        wait_for_copies<0>();
        __syncthreads();
        if (next_start < end) fetch(stage ^ 1);
        if (WIDE && busy) load_slab(slab, start == begin);
        const int columns = busy ? min(QUERIES, end - start) : 0;
        for (int from = 0; from < (WIDE ? min(columns, 1) : columns); from += 8 * TILES) {
#pragma unroll
            for (int j = 0; j < TILES; ++j) {
#pragma unroll
                for (int e = 0; e < 8; ++e)
                    if (!WIDE || slab == 0) sums[j][e / 4][e % 4] = 0;
                if (!WIDE || 8 * j < columns) multiply(sums[j], a, &stages[stage][4 * (from + 8 * j)]);
            }
            if (slab < slabs - 1) continue;
#pragma unroll
            for (int e = 0; e < 2 * TILES; ++e) {
                const int column = from + e / 2 * 8 + threadIdx.x % 4 * 2 + e % 2;
                const Pair pair = stage_pairs[stage][column];
                float bounds[4];
#pragma unroll
                for (int r = 0; r < 4; ++r) bounds[r] = bound(sums[e / 2], vectors, pair, r, e % 2);
                const float least = fminf(fminf(bounds[0], bounds[1]), fminf(bounds[2], bounds[3]));
                if (!(least <= pair.limit && column < columns)) continue;
#if SEEDING
                const int bin = (first / 4 + threadIdx.x / 4) & (room - 1);
                atomicMin(&bins[(i64)pair.query * room + bin], key_of(least));
#else
                unsigned hits = 0;
#pragma unroll
                for (int r = 0; r < 4; ++r) hits |= (bounds[r] <= pair.limit) << r;
                for (; hits; hits &= hits - 1) survivors.add(start + column, own_vector(__ffs(hits) - 1));
#endif
            }
        }
        if (++slab == slabs) slab = 0, start += QUERIES;
    }
#if !SEEDING
    __syncthreads();
    int waiting = queued;
    waiting = min(waiting, QUEUE);  // bound
    for (int i = threadIdx.x; i < waiting; i += THREADS) survivors.write(queue[i].x, queue[i].y);
#endif
}
