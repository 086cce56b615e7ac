"""A small run through training, every plan and the self-checks, for compute-sanitizer to watch."""

import sys

import cupy

import ivfpq
from bench.gpu.data import generated
from ivfpq import backends
from ivfpq.backends import cuda

# Sizes that fill no warp, tile or chunk exactly.
CASES = (
    {"dim": 18, "m": 5, "metric": "l2", "refine": "int8"},
    {"dim": 150, "m": 37, "metric": "cosine", "rotation": "random"},
    {"dim": 30, "m": 15, "metric": "ip", "nbits": 4, "refine": "float16"},
)


def main(toy: bool) -> None:
    if not toy:
        cupy.cuda.set_allocator(None)  # inside the pool's large blocks, an overrun goes unseen
    for name, fault in cuda.self_checks(backends.select("cuda")):
        if fault:
            sys.exit(f"kernel {name}: {fault}")
    for case in CASES[:1] if toy else CASES:
        index = ivfpq.Index(nlist=5, device="cuda", **case)
        x, queries = generated(333, index.dim, 1), generated(21, index.dim, 0)
        index.train(x, progress=False)
        index.add(x, progress=False)
        index.remove([3, 200])
        staged = index.search(queries, 7, nprobe=3, plan="staged").ids
        for plan, count in (("fused", 1), ("fused", 21), ("gemm", 21)):
            found = index.search(queries[:count], 7, nprobe=3, plan=plan).ids
            if ivfpq.recall(found, staged[:count]) < 0.85:
                sys.exit(f"plan {plan} disagrees with the staged plan for {case}")
        print("done:", case)


if __name__ == "__main__":
    main("--toy" in sys.argv)
