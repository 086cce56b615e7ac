// Streams the queries of one list through two stages of shared memory.
//
// A stage holds one slab of QUERIES queries. All the slabs of those queries go by, then those of
// the next QUERIES. Spare columns repeat the last pair.
#pragma once
#include "gemm.cuh"
#include "ptx.cuh"

constexpr int COPIES = 4 * QUERIES / THREADS;  // queries that each thread helps to fetch
static_assert(COPIES * THREADS == 4 * QUERIES, "four threads fetch each query");

struct Stage {
    uint4 halves[STEPS][QUERIES][4];  // a warp reads 8 queries of a step as 512 bytes in a row
    Pair pairs[QUERIES];
};

struct Stream {
    const Pair* pairs;
    const u16* queries;
    int slabs, end;
    int start, slab;   // of the next stage to fetch
    int rows[COPIES];  // its queries, looked up a stage ahead so that the copies start at once

    DEVICE const Pair* pair(int i) const {
        int index = start + i * (THREADS / 4) + threadIdx.x / 4;
        index = min(index, end - 1);  // bound
        return pairs + index;
    }

    DEVICE void look_up() {
#pragma unroll
        for (int i = 0; i < COPIES; ++i) rows[i] = pair(i)->query;
    }

    DEVICE void fetch(Stage& stage) {
#pragma unroll
        for (int i = 0; i < COPIES; ++i) {
            const int column = i * (THREADS / 4) + threadIdx.x / 4, part = threadIdx.x % 4;
            const u16* row = queries + ((i64)rows[i] * slabs + slab) * (32 * STEPS) + 8 * part;
#pragma unroll
            for (int step = 0; step < STEPS; ++step)
                copy_async(&stage.halves[step][column][part], row + 32 * step);
            if (part == 0) copy_async(&stage.pairs[column], pair(i));
        }
        commit_copies();
        if (++slab < slabs) return;
        slab = 0, start += QUERIES;
        look_up();
    }
};
