// Groups (query, probe) pairs by list, and finds each query's limit.
//
// Bucket 2 l holds the pairs for which list l is among the query's nearest `seeds`, and bucket
// 2 l + 1 the rest of its pairs. `probes` is int [nq, nprobe], and size = nq * nprobe.
#include "gemm.cuh"

DEVICE int bucket_of(const int* probes, int i, int nprobe, int seeds) {
    return 2 * probes[i] + (i % nprobe >= seeds);
}

// Counts into `starts` int [2 nlist + 1], zeros at first. Writes each pair's place within its
// bucket to `places` int [size], and empties `bins` unsigned [nq, bin_count] and `found` int [nq].
KERNEL gemm_count(
    const int* probes, int* starts, int* places, unsigned* bins, int* found, int size, int nprobe,
    int seeds, int bin_count) {
    const i64 i = thread_index(), nq = size / nprobe;
    for (i64 bin = i; bin < nq * bin_count; bin += (i64)gridDim.x * blockDim.x) bins[bin] = NO_KEY;
    if (i < nq) found[i] = 0;
    if (i >= size) return;  // bound
    places[i] = atomicAdd(&starts[bucket_of(probes, i, nprobe, seeds)], 1);
}

// Turns the n counts into the sums of those before them. One block.
KERNEL __launch_bounds__(1024) gemm_starts(int* starts, int n) {
    const int share = ceil_div(n, blockDim.x), begin = threadIdx.x * share;
    int end = begin + share;
    end = min(end, n);  // bound
    int sum = 0;
    for (int i = begin; i < end; ++i) sum += starts[i];
    sum = block_prefix(sum).before;
    for (int i = begin; i < end; ++i) {
        const int count = starts[i];
        starts[i] = sum;
        sum += count;
    }
}

// Writes `pairs` Pair [size] and their exact `pair_bases` float [size]: for lower bounds given
// `limits` float [nq], and for the upper bounds of seeding if that is null.
KERNEL gemm_pairs(
    const int* probes, const float* bases, const float2* norms, const float* limits,
    const int* starts, const int* places, Pair* pairs, float* pair_bases, int size, int nprobe,
    int seeds, float tiny) {
    const i64 i = thread_index();
    if (i >= size) return;  // bound
    const int query = (int)i / nprobe;
    const int place = starts[bucket_of(probes, i, nprobe, seeds)] + places[i];
    const float base = widen(bases[i], limits ? -1.0f : 1.0f, tiny);
    pairs[place] = {query, norms[query].x, base, limits ? limits[query] : INF};
    pair_bases[place] = bases[i];
}

struct Bins {
    const unsigned* keys;

    DEVICE unsigned key(int i) const { return keys[i]; }
    DEVICE u64 tie(int i) const { return i; }
};

// Each bin bounds the score of a different vector from above, so the k-th lowest is a limit.
// A block owns one query, and uses `most` entries (see block_entries).
KERNEL __launch_bounds__(1024) gemm_limits(
    const unsigned* bins, float* limits, int bin_count, int k, int most, float lowest) {
    Entry* best = block_entries(nullptr, most);
    const Bins own = {bins + (i64)blockIdx.x * bin_count};
    const int count = select_best(own, bin_count, k, most, best);
    if (threadIdx.x == 0)
        limits[blockIdx.x] = count == k ? fmaxf(score_of(best[k - 1].key), lowest) : INF;
}
