// Everything that fused_scan needs, in one launch.
//
// Reads   x          float [nq, m, dsub]
//         codebooks  float [m, KSUB, dsub], times the table's factor
//         probes     int   [nq, nprobe], or null for every list in order; bases float [nq, nprobe]
//         offsets    i64   [nlist], counts int [nlist]
// Writes  tables     float [nq, blocks, KSUB, 32], as tables.cuh lays them out
//         spans      Span  [nq, nprobe], for tiles of `tile` slots
//         found      int   [nq], zeros
//
// Blocks (b, y) serve `batch` queries, which share each codeword. The first `batch` values of y
// write the spans of one query each, and the others 8 rows of the table of all of them.
#include "fused.cuh"

constexpr int THREADS = 256;

DEVICE void write_spans(
    const int* probes, const float* bases, const i64* offsets, const int* counts, Span* spans,
    int nprobe, int tile) {
    const int share = ceil_div(nprobe, THREADS), begin = threadIdx.x * share;
    int end = begin + share;
    end = min(end, nprobe);  // bound
    int tiles = 0;
#pragma unroll 4
    for (int p = begin; p < end; ++p) tiles += ceil_div<i64>(counts[probes ? probes[p] : p], tile);
    int next = block_prefix(tiles).before;
#pragma unroll 4
    for (int p = begin; p < end; ++p) {
        const int list = probes ? probes[p] : p, first_tile = next;
        next += ceil_div<i64>(counts[list], tile);
        spans[p] = {offsets[list], counts[list], bases[p], first_tile, next};
    }
}

KERNEL __launch_bounds__(THREADS, 4) fused_setup(
    const float* x, const float* codebooks, const int* probes, const float* bases,
    const i64* offsets, const int* counts, float* __restrict__ tables, Span* __restrict__ spans,
    int* found, i64 nq, int batch, int nprobe, int m, int dsub, int tile) {
    const i64 first = (i64)blockIdx.x * batch;
    if (blockIdx.y < batch) {
        const i64 query = first + blockIdx.y, at = query * nprobe;
        if (query >= nq) return;  // bound
        found[query] = 0;
        write_spans(
            probes ? probes + at : nullptr, bases + at, offsets, counts, spans + at, nprobe, tile);
        return;
    }
    const int i = (blockIdx.y - batch) * THREADS + threadIdx.x;
    const int s = column_subspace(i / TABLE_FLOATS, i % 32, m), code = i / 32 % KSUB;
    const float* codeword = codebooks + ((i64)s * KSUB + code) * dsub;
    for (i64 query = first; query < first + batch; ++query) {
        if (query >= nq) return;  // bound
        tables[query * block_count(m) * TABLE_FLOATS + i] =
            s < m ? table_entry(x + (query * m + s) * dsub, codeword, dsub) : 0.0f;
    }
}
