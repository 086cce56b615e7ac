// Squared distances between chosen rows, summed in double.
//
// Reads   a, b            [*, dim] of the type `kind`
//         a_rows, b_rows  i64    [n]
// Writes  out             double [n]
//
// A team owns one pair.
#include "ptx.cuh"
#include "rows.cuh"

enum Kind { INT8, UINT8, FLOAT16, BFLOAT16, FLOAT32, FLOAT64 };

template <class T, class Widen>
DEVICE double distance(const void* a, i64 a_row, const void* b, i64 b_row, int dim, Widen widen) {
    return row_sum<double>(
        (const T*)a + a_row * dim, (const T*)b + b_row * dim, dim, [&](double sum, T x, T y) {
            const double gap = (double)widen(x) - (double)widen(y);
            return fma(gap, gap, sum);
        });
}

KERNEL squared_l2(
    const void* a, const void* b, const i64* a_rows, const i64* b_rows, double* out, i64 n, int dim,
    int kind) {
    const i64 pair = team_item(n), i = a_rows[pair], j = b_rows[pair];
    auto same = [](auto x) { return x; };
    auto half = [](u16 x) { return half_to_float(x); };
    auto bfloat = [](u16 x) { return __uint_as_float((unsigned)x << 16); };
    out[pair] = kind == INT8       ? distance<signed char>(a, i, b, j, dim, same)
                : kind == UINT8    ? distance<u8>(a, i, b, j, dim, same)
                : kind == FLOAT16  ? distance<u16>(a, i, b, j, dim, half)
                : kind == BFLOAT16 ? distance<u16>(a, i, b, j, dim, bfloat)
                : kind == FLOAT32  ? distance<float>(a, i, b, j, dim, same)
                                   : distance<double>(a, i, b, j, dim, same);
}
