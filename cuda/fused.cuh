// What fused_setup hands to fused_scan.
#pragma once
#include "tables.cuh"

// A probed list. A query's lists are cut into *tiles*, each a warp's work for one round, and
// numbered in probe order; this list has those from `begin` up to `end`.
struct __align__(16) Span {
    i64 first;
    int count;
    float base;
    int begin, end;
};
