// The gemm plan's scan: THREADS vectors of one list against all the queries that probe it.
//
// Reads   codes, terms, mask, offsets, counts   the lists
//         items      int2 [blocks]: a list, and a position in it
//         starts, pairs, pair_bases             from gemm_group.cu
//         queries    u16  [nq, slab_count * STEPS * 32], codebooks as in gemm_decode.cuh
// With SEEDING, over the seed pairs only:
// Lowers  bins       unsigned [nq, room] to keys of upper bounds; room is a power of two
// Otherwise, for each vector whose lower bound reaches the pair's limit:
// Writes  scores     float [nq, room] (the pair's base) and slots i64 [nq, room], in no order
//         found      int   [nq], which goes on counting past `room`
//
// A warp holds a *slab* of 32 vectors x STEPS steps in registers while queries stream past. With
// one slab, a vector is decoded once. If WIDE, the products of a whole stage stay in registers
// while the slabs go by, and a vector is decoded once for every QUERIES queries.
#include "gemm_bounds.cuh"
#include "gemm_decode.cuh"
#include "gemm_stream.cuh"

constexpr int HELD = WIDE ? QUERIES / 16 : 1;  // sets of 16 queries whose products are in registers

// Adds the products of this warp's slab with the 16 queries from column `from`.
DEVICE void multiply(Products& products, const Operands& a, const Stage& stage, int from) {
#pragma unroll
    for (int step = 0; step < STEPS; ++step) {
#pragma unroll
        for (int j = 0; j < 2; ++j) {
            const int column = from + 8 * j + lane_index() / 4;
            const uint4 words = stage.halves[step][column][threadIdx.x % 4];
            const unsigned b[2][2] = {{words.x, words.y}, {words.z, words.w}};
#pragma unroll
            for (int i = 0; i < 4; ++i)
                mma_m16n8k16(products[j][i % 2], a[step][i / 2][i % 2], b[i / 2]);
        }
    }
}

DEVICE void clear(Products& products) {
#pragma unroll
    for (int e = 0; e < 16; ++e) products[e / 8][e / 4 % 2][e % 4] = 0;
}

KERNEL __launch_bounds__(THREADS, BLOCKS) gemm_scan(
    const u8* __restrict__ codes, const float* __restrict__ terms, const u8* __restrict__ mask,
    const i64* __restrict__ offsets, const int* __restrict__ counts, const int2* __restrict__ items,
    const int* __restrict__ starts, const Pair* __restrict__ pairs, const float* pair_bases,
    const u16* queries, const u16* __restrict__ codebooks, unsigned* bins, float* scores,
    i64* slots, int* found, int room, int m, int pieces, int slab_count, int metric, int epoch,
    float relative, float absolute, float tiny) {
    __shared__ __align__(16) Stage stages[2];
    __shared__ __align__(8) int2 queue[QUEUE];
    __shared__ int queued;
    const int2 item = items[blockIdx.x];
    const int begin = starts[2 * item.x], end = starts[2 * item.x + (SEEDING ? 1 : 2)];
    if (begin == end) return;
    const int slabs = WIDE ? slab_count : 1, count = counts[item.x] - item.y;
    const i64 first = offsets[item.x] + item.y;
    const float side = SEEDING ? 1.0f : -1.0f;
    const Survivors out = {pairs, pair_bases, scores, slots, found, first, room, queue, &queued};
    if (!SEEDING && threadIdx.x == 0) queued = 0;
    Stream stream = {pairs, queries, slabs, end, begin, 0, {}};
    stream.look_up();
    stream.fetch(stages[0]);

    Decoder decoder = {{}, {}, codebooks, m, pieces};
    Vectors vectors;
#pragma unroll
    for (int r = 0; r < 4; ++r) {
        int vector = own_vector(r);
        vector = min(vector, count - 1);  // bound
        const i64 slot = first + vector;
        decoder.codes[r] = codes + 16 * first_chunk(slot, m), decoder.turns[r] = spread(slot & 31);
        const float term = terms ? terms[slot] : 0.0f;
        const bool live = (own_vector(r) < count) & (!mask || mask[slot] > epoch);
        vectors.scale[r] = metric == COSINE ? term : 1.0f;
        vectors.bias[r] = live ? widen(metric == L2 ? term : 0.0f, side, tiny) : NOT_A_NUMBER;
    }
    const bool busy = threadIdx.x / 32 * 32 < count;
    float squares[4] = {};
    Operands a;
    auto load_slab = [&](int slab, bool measure) {
        decode(a, decoder, slab * STEPS);
        if (!measure) return;
        add_squares(squares, a);
        const float longest = fmaxf(fmaxf(squares[0], squares[1]), fmaxf(squares[2], squares[3]));
        vectors.error = side * (relative * sqrtf(longest) + absolute);
    };
    if (!WIDE && busy) load_slab(0, true);

    Products products[HELD];
    for (int start = begin, slab = 0, turn = 0; start < end; turn ^= 1) {
        if (WIDE && busy) load_slab(slab, start == begin);
        wait_for_copies<0>();
        __syncthreads();
        if (stream.start < end) stream.fetch(stages[turn ^ 1]);
        const int columns = busy ? min(QUERIES, end - start) : 0;
#pragma unroll(HELD)
        for (int from = 0; from < QUERIES; from += 16) {
            if (from >= columns) break;
            Products& own = products[from / 16 % HELD];
            if (!WIDE || slab == 0) clear(own);
            multiply(own, a, stages[turn], from);
            if (WIDE && slab < slabs - 1) continue;
            const Pair* staged = stages[turn].pairs + from;
            const int bin = (first / 4 + threadIdx.x / 4) & (room - 1);
            if (SEEDING) seed(own, vectors, staged, columns - from, bins, bin, room);
            else out.sift(own, vectors, staged, start + from, columns - from);
        }
        if (++slab == slabs) slab = 0, start += QUERIES;
    }
    if (!SEEDING) out.flush();
}
