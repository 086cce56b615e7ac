// What the kernels of the gemm plan share. docs/gpu.md derives the bound that they keep.
#pragma once
#include "select.cuh"
#include "tables.cuh"

// A query at one list that it probes. Pairs are grouped by list.
struct __align__(16) Pair {
    int query;
    float unit;   // turns a product of halves into a sum of table entries
    float base;   // widened
    float limit;  // a score that k of the query's vectors are known to reach
};

// Moves an addend of a score up (side 1) or down (side -1), by more than float32 rounding and
// underflow can move its share of the score.
DEVICE float widen(float addend, float side, float tiny) {
    return addend + side * (0x1p-20f * fabsf(addend) + tiny);
}
