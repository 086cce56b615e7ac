"""GenADC."""

from typing import Any

import numpy as np

from ivfpq.backends.types import KSUB, Array
from ivfpq.checks import one_of
from ivfpq.ops._arguments import backend_of, floats, integers, placed, result, within


def gen_adc(
    query: Any,
    code_book: Any,
    centroids: Any,
    bucket_list: Any,
    *,
    distance_type: str = "l2sqr",
    dtype: Any = "float32",
) -> Array:
    """Tables (ns, M, ksub) between the slices of `query - centroid` and the codewords.

    `query` is (d), `code_book` (M, ksub, d / M), `centroids` (nc, d) and `bucket_list` (ns). An
    entry is a squared distance ("l2sqr") or a product ("inner_product"). With `centroids` and
    `bucket_list` both None, the query itself is cut and ns is 1.
    """
    product = one_of("distance_type", distance_type, ("l2sqr", "inner_product")) != "l2sqr"
    name = dtype if isinstance(dtype, str) else np.dtype(dtype).name
    dtype = one_of("dtype", name, ("float32", "float16"))
    if (centroids is None) != (bucket_list is None):
        raise ValueError("centroids and bucket_list go together; give both, or None for both.")
    with backend_of(query, code_book, centroids, bucket_list) as backend:
        code_book = floats("code_book", code_book, (None, None, None))
        m, ksub, dsub = code_book.shape
        if not code_book.size or ksub > KSUB:
            raise ValueError(
                f"code_book has shape {code_book.shape}; it needs 1 to {KSUB} codewords, and no "
                "empty axis."
            )
        query = floats("query", query, (m * dsub,), (None, m * dsub))
        batched, nq = query.ndim == 2, query.size // (m * dsub)
        if centroids is not None:
            centroids = floats("centroids", centroids, (None, m * dsub))
            buckets = integers("bucket_list", bucket_list, (*query.shape[:-1], None))
            buckets = within("bucket_list", buckets, 0, len(centroids) - 1, "buckets go from")
            bucket_list = placed(backend, buckets, np.int32, nq, buckets.shape[-1])
            centroids = placed(backend, centroids, np.float32)
        tables = backend.ops.gen_adc(
            placed(backend, query, np.float32, nq, m * dsub),
            placed(backend, code_book, np.float32),
            centroids,
            bucket_list,
            product,
        )
        return result(tables, batched, dtype)
