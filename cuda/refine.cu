// Scores candidates against the second copy of their vectors (see `Lists`).
//
// Reads   queries  float [nq, dim], as the caller gave them
//         v        float [nq, dim], from prepare: less the mean and scaled, or at unit length
//         rows     u8    [slots, row_bytes], of values of the type `kind`
//         slots    i64   [nq, candidates], -1 for none; size = nq * candidates
// Writes  scores   float [nq, candidates]
//
// A team owns one candidate.
#include "ptx.cuh"
#include "rows.cuh"

enum Kind { INT8, FLOAT16, FLOAT32 };

// The query is `weight * query`, and the row `low + step * value`.
template <class T, class Widen>
DEVICE float refined(
    const float* query, float weight, const u8* row, float step, float low, int dim, bool l2,
    Widen widen) {
    return row_sum<float>(query, (const T*)row, dim, [&](float sum, float x, T value) {
        const float y = fmaf(step, widen(value), low), gap = fmaf(weight, x, -y);
        return l2 ? fmaf(gap, gap, sum) : fmaf(-x, y, sum);
    });
}

KERNEL refine(
    const float* queries, const float* v, const u8* rows, const i64* slots, float* scores, i64 size,
    int candidates, int dim, int row_bytes, int kind, float scale, int l2) {
    const i64 item = team_item(size), slot = slots[item];
    // A missing candidate reads nothing, but still takes part in its warp's shuffles.
    const int n = slot < 0 ? 0 : dim;
    const u8* row = rows + slot * row_bytes;
    float step = 1, low = 0;
    if (kind != FLOAT32 && slot >= 0) {
        const float* tail = (const float*)(row + row_bytes) - 2;
        step = tail[0], low = tail[1];
    }
    // A row that keeps the mean meets the caller's own query, so an equal one scores exactly 0.
    const bool raw = l2 && step >= 0;
    const float* query = (raw ? queries : v) + item / candidates * dim;
    const float weight = raw ? scale : 1.0f;
    step = fabsf(step) * scale, low *= scale;
    auto same = [](auto x) { return (float)x; };
    auto half = [](u16 x) { return half_to_float(x); };
    scores[item] = kind == INT8      ? refined<u8>(query, weight, row, step, low, n, l2, same)
                   : kind == FLOAT16 ? refined<u16>(query, weight, row, step, low, n, l2, half)
                                     : refined<float>(query, weight, row, step, low, n, l2, same);
}
