// Twins of the wrappers in cuda/ptx.cuh, whose include guard this header takes.
#define IVFPQ_PTX_CUH
#include "language.h"

#ifdef __x86_64__
namespace emu {
using Half = _Float16;
}
#else
namespace emu {
using Half = __fp16;
}
#endif

EMU_INLINE float half_to_float(unsigned short bits) { return __builtin_bit_cast(emu::Half, bits); }

EMU_INLINE unsigned short float_to_half(float value) {
    return __builtin_bit_cast(unsigned short, (emu::Half)value);
}

EMU_INLINE unsigned pack_halves(float low, float high) {
    return float_to_half(low) | (unsigned)float_to_half(high) << 16;
}

EMU_INLINE unsigned dot_bytes(unsigned a, unsigned b, unsigned sum) {
#define EMU_PRODUCT(i) (a >> 8 * i & 255) * (b >> 8 * i & 255)
    return sum + EMU_PRODUCT(0) + EMU_PRODUCT(1) + EMU_PRODUCT(2) + EMU_PRODUCT(3);
}

EMU_INLINE void mma_m16n8k16(float (&c)[4], const unsigned (&a)[4], const unsigned (&b)[2]) {
    emu::Floats sum = emu_mma(
        emu::Words{a[0], a[1], a[2], a[3]}, b[0], b[1], emu::Floats{c[0], c[1], c[2], c[3]});
    c[0] = sum[0], c[1] = sum[1], c[2] = sum[2], c[3] = sum[3];
}

EMU_INLINE void ldmatrix_x4(unsigned (&words)[4], const void* row) {
    emu::Words loaded = emu_ldmatrix(row);
    words[0] = loaded[0], words[1] = loaded[1], words[2] = loaded[2], words[3] = loaded[3];
}

EMU_INLINE void copy_async(void* target, const void* source) { emu_copy_async(target, source); }
EMU_INLINE void commit_copies() { emu_commit_copies(); }

template <int PENDING>
EMU_INLINE void wait_for_copies() { emu_wait_for_copies(PENDING); }
