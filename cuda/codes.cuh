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
DEVICE i64 first_chunk(i64 slot, int m) {
    return (slot >> 5) * (32 * chunk_count(m)) + (slot & 31);
}

// Where byte `place` of a slot lies, from its first. It only moves bits, so it commutes with XOR.
DEVICE unsigned spread(unsigned place) { return (place >> 4) * 512 + (place & 15); }

// The bits of `spread(slot % 32)` that move subspace s.
DEVICE unsigned turn_mask(int s, int m) { return is_whole(s >> 5, m) ? spread(31) : spread(15); }

DEVICE i64 code_address(i64 slot, int s, int m) {
    return 16 * first_chunk(slot, m) + (spread(s) ^ (spread(slot & 31) & turn_mask(s, m)));
}
