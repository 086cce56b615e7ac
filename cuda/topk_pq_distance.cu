// TopKPQDistance: the best k groups by their extremes, then the best k slots within those.
//
// Reads   actual_count  int   [nq]
//         distances     float [nq, width], with pq_ivf and pq_index int [nq, width]
//         extremes      float [nq, width / group_size]
//         offsets, ids  the lists, to break ties by id; null to break them by slot
// Writes  best_distance float [nq, k], with best_ivf and best_index int [nq, k]
//
// A block owns one query, and uses `most_groups + most` entries (see block_entries).
#include "select.cuh"

struct Slots {
    const float* distances;
    const int *pq_ivf, *pq_index;
    const i64 *offsets, *ids;
    float sign;

    DEVICE unsigned key(int i) const {
        return pq_index[i] < 0 ? NO_KEY : key_of(sign * distances[i]);
    }
    DEVICE u64 tie(int i) const { return ids ? ids[offsets[pq_ivf[i]] + pq_index[i]] : i; }
};

// A group ranks as its best slot does, so the best k slots lie in the best k groups.
struct Groups {
    Slots slots;
    const float* extremes;
    int size;

    // An extreme that is not finite may come from padding or a NaN, so the slots decide.
    DEVICE unsigned key(int group) const {
        if (isfinite(extremes[group])) return key_of(slots.sign * extremes[group]);
        unsigned best = NO_KEY;
#pragma unroll 1
        for (int i = group * size; i < (group + 1) * size; ++i) best = min(best, slots.key(i));
        return best;
    }

    DEVICE u64 tie(int group) const {
        if (!slots.ids) return group;
        const unsigned best = key(group);
        u64 lowest = ~0ull >> 1;
#pragma unroll 4
        for (int i = group * size; i < (group + 1) * size; ++i)
            if (slots.key(i) == best) lowest = min(lowest, slots.tie(i));
        return lowest;
    }
};

struct ChosenSlots {
    Slots slots;
    const Entry* groups;
    int size;

    DEVICE int slot(int i) const { return groups[i / size].index * size + i % size; }
    DEVICE unsigned key(int i) const { return slots.key(slot(i)); }
    DEVICE u64 tie(int i) const { return slots.tie(slot(i)); }
};

KERNEL __launch_bounds__(1024, 1) topk_pq_distance(
    const int* actual_count, const float* distances, const float* extremes, const int* pq_ivf,
    const int* pq_index, const i64* offsets, const i64* ids, float* best_distance, int* best_ivf,
    int* best_index, Entry* scratch, i64 width, int group_size, int k, int most_groups, int most,
    int largest) {
    const i64 query = blockIdx.x, start = query * width;
    const float sign = largest ? -1.0f : 1.0f;
    Entry* groups = block_entries(scratch, (i64)most_groups + most);
    Entry* best = groups + most_groups;

    const Slots slots = {distances + start, pq_ivf + start, pq_index + start, offsets, ids, sign};
    const Groups all = {slots, extremes + start / group_size, group_size};
    const int kept = gather_best(all, actual_count[query] / group_size, k, most_groups, groups);
    const ChosenSlots chosen = {slots, groups, group_size};
    const int count = select_best(chosen, kept * group_size, k, most, best);

    for (i64 i = threadIdx.x; i < k; i += blockDim.x) {
        const int slot = i < count ? chosen.slot(best[i].index) : -1;
        best_distance[query * k + i] = slot < 0 ? sign * INF : slots.distances[slot];
        best_ivf[query * k + i] = slot < 0 ? -1 : slots.pq_ivf[slot];
        best_index[query * k + i] = slot < 0 ? -1 : slots.pq_index[slot];
    }
}
