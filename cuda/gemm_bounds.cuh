// What becomes of the products of a warp's 32 vectors with 16 queries.
#pragma once
#include "gemm.cuh"

constexpr int QUEUE = 512;

// By 8 queries, 16 vectors, and mma's own order.
typedef float Products[2][2][4];

// A lane holds its vectors r < 4 against its columns c < 4 of the 16.
DEVICE int own_vector(int r) { return threadIdx.x / 32 * 32 + 8 * r + lane_index() / 4; }
DEVICE int own_column(int c) { return c / 2 * 8 + threadIdx.x % 4 * 2 + c % 2; }

// A lane's four vectors. A NaN bias marks one that is missing or masked.
struct Vectors {
    float error;  // of a product, for the longest; negative for lower bounds
    float scale[4], bias[4];

    DEVICE float bound(const Products& products, const Pair& pair, int r, int c) const {
        const float product = products[c / 2][r / 2][r % 2 * 2 + c % 2];
        return fmaf(fmaf(product, pair.unit, fmaf(error, pair.unit, pair.base)), scale[r], bias[r]);
    }

    DEVICE float least(const Products& products, const Pair& pair, int c) const {
        return fminf(
            fminf(bound(products, pair, 0, c), bound(products, pair, 1, c)),
            fminf(bound(products, pair, 2, c), bound(products, pair, 3, c)));
    }
};

// Lowers one bin of each query. A vector has one bin, so different bins hold different vectors.
DEVICE void seed(
    const Products& products, const Vectors& vectors, const Pair* pairs, int columns,
    unsigned* bins, int bin, int bin_count) {
#pragma unroll
    for (int c = 0; c < 4; ++c) {
        const Pair pair = pairs[own_column(c)];
        const unsigned key = key_of(vectors.least(products, pair, c));
        if (own_column(c) < columns) atomicMin(&bins[(i64)pair.query * bin_count + bin], key);
    }
}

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

    // `staged` are the pairs from number `start` on, and `columns` of them are real.
    DEVICE void sift(
        const Products& products, const Vectors& vectors, const Pair* staged, int start,
        int columns) const {
        bool any = false;
#pragma unroll
        for (int c = 0; c < 4; ++c) {
            const Pair pair = staged[own_column(c)];
            any |= vectors.least(products, pair, c) <= pair.limit;
        }
        if (!any) return;
        unsigned hits = 0;
#pragma unroll
        for (int e = 0; e < 16; ++e) {
            const Pair pair = staged[own_column(e / 4)];
            if (vectors.bound(products, pair, e % 4, e / 4) <= pair.limit) hits |= 1 << e;
        }
        for (; hits; hits &= hits - 1) {
            const int e = __ffs(hits) - 1, column = own_column(e / 4), vector = own_vector(e % 4);
            if (column >= columns) continue;  // bound
            const int place = atomicAdd(queued, 1);
            if (place < QUEUE) queue[place] = make_int2(start + column, vector);
            else write(start + column, vector);
        }
    }

    DEVICE void flush() const {
        __syncthreads();
        int waiting = *queued;
        waiting = min(waiting, QUEUE);  // bound
        for (int i = threadIdx.x; i < waiting; i += THREADS) write(queue[i].x, queue[i].y);
    }
};
