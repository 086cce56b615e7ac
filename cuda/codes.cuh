// The layout of codes on the device: bytes [slots / 32, chunks, 32, 16], chunks = ceil(m / 16).
//
// Two chunks make a *block* of 32 subspaces, in which byte p of a slot holds subspace
// p ^ (slot % 32). An odd last chunk holds subspace p ^ (slot % 16). Any 32 consecutive slots
// therefore want 32 different columns of a table at each byte.
#pragma once
#include "common.cuh"

DEVICE int chunk_count(int m) { return (m + 15) >> 4; }
DEVICE int block_count(int m) { return (m + 31) >> 5; }
DEVICE bool is_whole(int block, int m) { return 32 * block + 16 < m; }

// In 16-byte units. The slot's next chunk is 32 further on.
DEVICE i64 first_chunk(i64 slot, int m) { return (slot >> 5) * (32 * chunk_count(m)) + (slot & 31); }

// From the slot's first chunk to its byte for subspace s, given `turn` = slot % 32.
DEVICE int byte_offset(int turn, int s, int m) {
    const int place = s ^ (is_whole(s >> 5, m) ? turn : turn & 15);
    return (place >> 4) * 512 + (place & 15);
}

DEVICE i64 code_address(i64 slot, int s, int m) {
    return 16 * first_chunk(slot, m) + byte_offset(slot & 31, s, m);
}
