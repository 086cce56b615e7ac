// Decodes 32 vectors straight into a warp's mma operands.
//
// Lane (g, t) = (lane / 4, lane % 4) holds vectors g + 8 r, r < 4. A product does not depend on the
// order of its dimensions, so of each *step* of 32 the lane takes the 8 from 8 t: one 16-byte read
// of a query, and whole pieces of codewords. A *piece* is PIECE (2, 4 or 8) halves.
#pragma once
#include "codes.cuh"
#include "ptx.cuh"

struct Decoder {
    const u8* codes[4];    // each vector's first chunk
    unsigned turns[4];     // spread(slot % 32)
    const u16* codebooks;  // [m + 1, KSUB, pieces, PIECE]; the last subspace is zeros, for padding
    int m, pieces;
};

struct __align__(2 * PIECE) Piece { unsigned words[PIECE / 2]; };

// By step, half of the step, and 16 vectors.
typedef unsigned Operands[STEPS][2][2][4];

DEVICE void decode(Operands& a, const Decoder& from, int first_step) {
#pragma unroll
    for (int step = 0; step < STEPS; ++step) {
#pragma unroll
        for (int p = 0; p < 8 / PIECE; ++p) {
            const unsigned piece = (32 * (first_step + step) + 8 * (threadIdx.x % 4)) / PIECE + p;
            const int s = piece / from.pieces, part = piece - s * from.pieces;
            int stored = s, subspace = s;
            stored = min(stored, from.m - 1);  // bound
            subspace = min(subspace, from.m);  // bound
            const unsigned place = spread(stored), mask = turn_mask(stored, from.m);
            const unsigned book = subspace * KSUB * from.pieces + part;
#pragma unroll
            for (int r = 0; r < 4; ++r) {
                const unsigned code = from.codes[r][place ^ (from.turns[r] & mask)];
                const Piece value = ((const Piece*)from.codebooks)[book + code * from.pieces];
#pragma unroll
                for (int i = 0; i < PIECE / 2; ++i) {
                    const int word = p * (PIECE / 2) + i;
                    a[step][word / 2][r / 2][word % 2 * 2 + r % 2] = value.words[i];
                }
            }
        }
    }
}

// Adds each vector's squared length: the diagonal of the vectors' products with themselves.
DEVICE void add_squares(float (&squares)[4], const Operands& a) {
    const int g = lane_index() / 4;
#pragma unroll
    for (int r = 0; r < 4; ++r) {
        float products[4] = {};
#pragma unroll
        for (int i = 0; i < 2 * STEPS; ++i) {
            const unsigned(&rows)[4] = a[i / 2][i % 2][r / 2];
            const unsigned columns[2] = {rows[r % 2], rows[2 + r % 2]};
            mma_m16n8k16(products, rows, columns);
        }
        const float diagonal = g % 2 ? products[r % 2 * 2 + 1] : products[r % 2 * 2];
        squares[r] += __shfl_sync(ALL_LANES, diagonal, 4 * g + g / 2);
    }
}
