"""Any library's arrays go in, untouched, and the same kind comes out."""

import numpy as np
import pytest

import ivfpq
from ivfpq import arrays
from tests.support import clustered, fingerprint, host, on, small_index

X = np.rint(8 * clustered(300, 24)).astype(np.float32)  # exact in every type below


class DLPackOnly:
    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


def as_torch(x, dtype="float32"):
    torch = pytest.importorskip("torch")
    return torch.tensor(x).to(getattr(torch, dtype)).requires_grad_(dtype == "float32")


def read_only(x):
    x = x.copy()
    x.setflags(write=False)
    return x


KINDS = {
    "list": lambda x: x.tolist(),
    "float16": lambda x: x.astype(np.float16),
    "bfloat16": lambda x: x.astype(pytest.importorskip("ml_dtypes").bfloat16),
    "int8": lambda x: x.astype(np.int8),
    "big-endian": lambda x: x.astype(">f8"),
    "fortran": np.asfortranarray,
    "strided": lambda x: x.repeat(2, axis=1)[:, ::2],
    "read-only": read_only,
    "dlpack": DLPackOnly,
    "torch": as_torch,
    "torch bfloat16": lambda x: as_torch(x, "bfloat16"),
    "cupy": lambda x: on("cuda", x),
    "cupy float16": lambda x: on("cuda", x.astype(np.float16)),
    "cupy strided": lambda x: on("cuda", x.repeat(2, axis=1))[:, ::2],
}


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_gives_the_float32_result(device, kind):
    usual, index = small_index(device).empty_like(), small_index(device).empty_like()
    usual.add(X)
    index.add(KINDS[kind](X))
    assert fingerprint(index) == fingerprint(usual)
    q = KINDS[kind](X[:9])
    found = index.search(q)
    library = kind.split()[0] if kind.startswith(("torch", "cupy")) else "numpy"
    assert {type(array).__module__.split(".")[0] for array in found} == {library}
    np.testing.assert_array_equal(host(found), usual.search(X[:9]))


@pytest.mark.parametrize("rows", [[7, 299], range(0, 300, 3)], ids=["few", "many"])
def test_sampling_rows_of_a_device_array(rows):
    found = arrays.Vectors(on("cuda", X), "x").take(np.array(rows))
    np.testing.assert_array_equal(found, X[rows])


@pytest.mark.parametrize("kind", ["torch", "cupy"])
def test_training_and_queries_in_several_chunks(device, kind, monkeypatch):
    usual = ivfpq.build(X[:64], nlist=2, m=2, device=device)
    whole = arrays.Vectors.spans
    monkeypatch.setattr(arrays.Vectors, "spans", lambda self, size=0: whole(self, 2000))
    x = KINDS[kind](X[:64])
    index = ivfpq.build(x, nlist=2, m=2, device=device)
    assert fingerprint(index) == fingerprint(usual)
    np.testing.assert_array_equal(host(index.search(x))[1], usual.search(X[:64]).ids)
    np.testing.assert_array_equal(arrays.to_host(x), X[:64])
    with pytest.raises(ValueError, match="row 50 of q"):
        index.search(KINDS[kind](np.where(np.arange(64)[:, None] == 50, np.nan, X[:64])))
