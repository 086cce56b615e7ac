"""The byte instructions of the scans, for each instruction set: products and table lookups."""

from collections.abc import Callable

from llvmlite import ir

from ivfpq.backends.cpu import jit
from ivfpq.backends.cpu.simd import Emitter, Value, operation

I8, I16 = ir.IntType(8), ir.IntType(16)
REGISTER = 64 if jit.AVX512 else 32 if jit.AVX2 else 16  # bytes

# The unsigned operand of `dot4` is a signed value plus this. Without VNNI it has seven bits:
# x86 adds pairs of products in 16 bits, and NEON reads it as signed.
DOT_OFFSET = 128 if jit.VNNI else 64
HAS_LOOKUP16 = jit.AVX2 or jit.NEON
HAS_LOOKUP256 = jit.VBMI


def _by_register(e: Emitter, emit: Callable[..., Value], *vectors: Value) -> Value:
    """Apply `emit` to each register's worth of equally shaped vectors and join the results."""
    lanes = 8 * REGISTER // vectors[0].type.element.width
    parts = [
        emit(*(e.shuffle(vector, vector, range(at, at + lanes)) for vector in vectors))
        for at in range(0, vectors[0].type.count, lanes)
    ]
    while len(parts) > 1:
        pairs = zip(parts[::2], parts[1::2], strict=True)
        parts = [e.shuffle(a, b, range(2 * a.type.count)) for a, b in pairs]
    return parts[0]


@operation(lambda sums, unsigned, signed: sums)
def dot4(e: Emitter, sums: Value, unsigned: Value, signed: Value) -> Value:
    """Add to each int32 lane the product of four unsigned bytes with four signed ones."""
    b = e.builder
    as_bytes, as_shorts = ir.VectorType(I8, REGISTER), ir.VectorType(I16, REGISTER // 2)

    def emit(sums: Value, unsigned: Value, signed: Value) -> Value:
        u, s = b.bitcast(unsigned, as_bytes), b.bitcast(signed, as_bytes)
        if jit.VNNI:
            # LLVM 22 changed these operands from words to bytes.
            u, s = (u, s) if jit.LLVM >= 22 else (unsigned, signed)
            return e.call(f"llvm.x86.avx512.vpdpbusd.{8 * REGISTER}", sums.type, sums, u, s)
        if jit.AVX2:
            family, size = ("avx512", ".512") if jit.AVX512 else ("avx2", "")
            first = "pmaddubs.w" if jit.AVX512 else "pmadd.ub.sw"
            second = "pmaddw.d" if jit.AVX512 else "pmadd.wd"
            pairs = e.call(f"llvm.x86.{family}.{first}{size}", as_shorts, u, s)
            ones = ir.Constant(as_shorts, [1] * as_shorts.count)
            return b.add(sums, e.call(f"llvm.x86.{family}.{second}{size}", sums.type, pairs, ones))
        if jit.NEON_DOT:
            return e.call("llvm.aarch64.neon.sdot.v4i32.v16i8", sums.type, sums, u, s)
        products = b.mul(b.zext(u, wide := ir.VectorType(I16, REGISTER)), b.sext(s, wide))
        for byte in range(4):
            column = e.shuffle(products, products, range(byte, REGISTER, 4))
            sums = b.add(sums, b.sext(column, sums.type))
        return sums

    return _by_register(e, emit, *e.operands(sums, unsigned, signed))


@operation(lambda table, nibbles: nibbles)
def lookup16(e: Emitter, table: Value, nibbles: Value) -> Value:
    """`table[nibbles]` for a vector of 16 bytes. Call it only if HAS_LOOKUP16."""
    if not HAS_LOOKUP16:
        return nibbles
    name = "llvm.x86.avx512.pshuf.b.512" if jit.AVX512 else "llvm.x86.avx2.pshuf.b"
    name = "llvm.aarch64.neon.tbl1.v16i8" if jit.NEON else name
    repeated = e.shuffle(table, table, [i % 16 for i in range(REGISTER)])
    return _by_register(e, lambda part: e.call(name, part.type, repeated, part), nibbles)


@operation(lambda table, codes: codes)
def lookup256(e: Emitter, table: Value, codes: Value) -> Value:
    """`table[codes]` for a vector of 256 bytes and 64 codes. Call it only if HAS_LOOKUP256."""
    if not HAS_LOOKUP256:
        return codes
    quarters = [e.shuffle(table, table, range(at, at + 64)) for at in range(0, 256, 64)]
    low, high = (
        e.call("llvm.x86.avx512.vpermi2var.qi.512", codes.type, quarters[i], codes, quarters[i + 1])
        for i in (0, 2)
    )
    return e.builder.select(e.builder.icmp_signed("<", codes, codes.type(None)), high, low)
