"""Import and export, held against FAISS itself."""

from functools import cache

import numpy as np
import pytest
from numpy.testing import assert_allclose

import ivfpq
from ivfpq.io import faiss_import, index_file
from tests.reference import assert_same_neighbours
from tests.support import METRICS, clustered, small_index, stored

faiss = pytest.importorskip("faiss")

DIM, NPROBE = 24, 3
X, Q = clustered(1000, DIM), clustered(8, DIM, seed=1)
IDS = 10**12 + 7 * np.random.default_rng(0).permutation(len(X))
FAISS_METRICS = {"l2": faiss.METRIC_L2, "ip": faiss.METRIC_INNER_PRODUCT}


def layers(index):
    yield index
    for name in ("index", "base_index"):
        if hasattr(index, name):
            yield from layers(faiss.downcast_index(getattr(index, name)))


@cache
def _trained(recipe, metric):
    index, keep = faiss.index_factory(DIM, recipe, FAISS_METRICS[metric]), []
    for layer in layers(index):
        if isinstance(layer, faiss.IndexIVFPQ):
            layer.do_polysemous_training, layer.pq.cp.niter, layer.nprobe = False, 3, NPROBE
            layer.pq.cp.min_points_per_centroid = 1
        elif isinstance(layer, faiss.IndexRefine):
            layer.k_factor = 2.5
        elif isinstance(layer, faiss.IndexPreTransform):
            opq = faiss.downcast_VectorTransform(layer.chain.at(layer.chain.size() - 1))
            if isinstance(opq, faiss.OPQMatrix):
                keep.append(faiss.ProductQuantizer(opq.d_out, opq.M, 4))
                opq.pq, opq.niter = keep[-1], 2
    index.train(X)
    return faiss.serialize_index(index)


def made(recipe, metric="l2", rows=None, ids=None):
    index = faiss.deserialize_index(_trained(recipe, metric))
    if ids is None and "IDMap" not in recipe:
        index.add(X[:rows])
    else:
        index.add_with_ids(X[:rows], IDS[:rows] if ids is None else np.array(ids))
    return index


@pytest.fixture
def path(tmp_path):
    return str(tmp_path / "index.faiss")


@pytest.fixture
def imported(path):
    def load(theirs, device="cpu"):
        faiss.write_index(theirs, path)
        return ivfpq.load_faiss(path, device=device)

    return load


@pytest.fixture
def exported(path):
    def save(ours):
        ours.save_faiss(path)
        return faiss.read_index(path)

    return save


@pytest.mark.parametrize("metric", FAISS_METRICS)
@pytest.mark.parametrize(
    "recipe",
    [
        *(f"IVF8,PQ6x{nbits}" for nbits in (3, 4, 5, 6, 7, 8)),
        "IVF8,PQ3x4",
        "IVF8,PQ3x2",
        "OPQ6,IVF8,PQ6",
        "OPQ4_16,IVF8,PQ4",
        "RR24,IVF8,PQ6x4",
        "Pad25,IVF8,PQ5x4",
        "IDMap,IVF8,PQ6",
        "IVF8,PQ6,RFlat",
        "IDMap2,OPQ4_16,IVF8,PQ4x6,RFlat",
    ],
)
def test_faiss_its_import_and_our_export_agree(device, imported, exported, recipe, metric):
    theirs = made(recipe, metric)
    expected, ours = theirs.search(Q, 10), imported(theirs, device)
    assert (len(ours), ours.dim, ours.metric, ours.nprobe) == (len(X), DIM, metric, NPROBE)
    assert ours.refine_factor == (2.5 if "RFlat" in recipe else 1)
    assert_same_neighbours(ours.search(Q, 10), expected)
    assert_same_neighbours(exported(ours).search(Q, 10), expected)


@pytest.mark.parametrize("recipe", ["IVF8,PQ6x5", "IVF8,PQ3x4", "IDMap2,OPQ4_16,IVF8,PQ4x6,RFlat"])
def test_an_import_grows_saves_and_takes_every_plan(device, imported, tmp_path, recipe):
    imported(made(recipe, rows=600), device).save(tmp_path / "ours")
    ours = ivfpq.load(tmp_path / "ours", device=device)
    ours.add(X[600:], IDS[600:] if "IDMap" in recipe else None)
    for plan in ("staged", "fused", "gemm"):
        assert_same_neighbours(ours.search(Q, 10, plan=plan), made(recipe).search(Q, 10))


@pytest.mark.parametrize("rows", [0, 2])
@pytest.mark.parametrize("recipe", ["IVF8,PQ6", "IVF8,PQ6,RFlat"])
def test_mostly_empty_lists(device, imported, exported, recipe, rows):
    ours = imported(made(recipe, rows=rows), device)
    for ids in (ours.search(X[:2], 1)[1], exported(ours).search(X[:2], 1)[1]):
        assert ids.ravel().tolist() == ([0, 1] if rows else [-1, -1])


@pytest.mark.parametrize("kind", ["Array", "Hashtable"])
def test_a_direct_map_is_passed_over(imported, kind):
    theirs = made("IVF8,PQ6")
    theirs.set_direct_map_type(getattr(faiss.DirectMap, kind))
    assert_same_neighbours(imported(theirs).search(Q, 10), theirs.search(Q, 10))


def test_a_wrapper_that_was_bypassed_keeps_a_stale_header(imported):
    theirs = made("OPQ6,IVF8,PQ6", rows=0)
    faiss.extract_index_ivf(theirs).add(theirs.chain.at(0).apply(X))
    assert theirs.ntotal == 0
    assert_same_neighbours(imported(theirs).search(Q, 10), theirs.search(Q, 10))


def test_chunks_may_end_anywhere(monkeypatch, imported, exported):
    monkeypatch.setattr(faiss_import, "_CHUNK_VALUES", 37 * DIM)
    monkeypatch.setattr(index_file, "_CHUNK_BYTES", 6000)
    theirs = made("IDMap2,OPQ4_16,IVF8,PQ4x6,RFlat")
    assert_same_neighbours(exported(imported(theirs)).search(X, 2), theirs.search(X, 2))


def linear(matrix, bias, metric):
    transform = faiss.LinearTransform(DIM, DIM, True)
    faiss.copy_array_to_vector(np.float32(matrix).ravel(), transform.A)
    faiss.copy_array_to_vector(np.full(DIM, bias, np.float32), transform.b)
    transform.is_trained = True
    index = faiss.IndexPreTransform(transform, made("IVF8,PQ6", metric, rows=0))
    index.add(X)
    return index


def test_a_bias_moves_the_centroids(imported):
    theirs = linear(np.roll(np.eye(DIM), 1, 0), 0.5, "l2")
    assert_same_neighbours(imported(theirs).search(Q, 10), theirs.search(Q, 10))


@pytest.mark.parametrize("metric", FAISS_METRICS)
def test_normalisation_becomes_cosine(device, imported, metric):
    theirs = made("L2norm,IVF8,PQ6", metric)
    ours = imported(theirs, device)
    cosines, ids = ours.search(Q, 10)
    inner = faiss.extract_index_ivf(theirs)
    decoded = inner.reconstruct_n(0, len(X))
    faiss.normalize_L2(decoded)
    assert ours.metric == "cosine"
    expected = np.vecdot(decoded[ids], Q[:, None]) / np.linalg.norm(Q, axis=1, keepdims=True)
    assert_allclose(cosines, expected, atol=1e-5)


OURS = [
    {},
    {"nbits": 4, "m": 7},
    {"m": 5, "rotation": "opq"},
    {"rotation": "random", "refine": "int8"},
    {"m": 5, "refine": "float16"},
    {"refine": "float32"},
]


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("options", OURS, ids=str)
def test_our_training_goes_to_faiss_and_back(device, exported, path, metric, options):
    ours = small_index(device, metric=metric, **options)
    ours.nprobe = NPROBE
    expected, theirs = ours.search(Q, 10), exported(ours)
    back = ivfpq.load_faiss(path, device=device)
    for name in ("metric", "dim", "m", "nbits", "rotation", "nprobe", "refine_factor"):
        assert getattr(back, name) == getattr(ours, name)
    assert_same_neighbours(back.search(Q, 10), expected)
    distances, ids = theirs.search(Q, 10)
    if metric != "cosine":
        assert_same_neighbours((distances, ids), expected)
    elif ours.refine:  # with candidates enough that their two first rankings do not matter
        next(layer for layer in layers(theirs) if hasattr(layer, "k_factor")).k_factor = 100
        distances, ids = theirs.search(Q, 10)
        assert_same_neighbours((1 - distances / 2, ids), ours.search(Q, 10, refine_factor=100))
    else:
        numbers, _, decoded = stored(ours)
        unit = Q / np.linalg.norm(Q, axis=1, keepdims=True)
        gaps = decoded[np.argsort(numbers)][ids] - unit[:, None]
        assert_allclose(distances, (gaps**2).sum(-1), atol=1e-5)


def test_data_far_from_the_origin(exported):
    ours = ivfpq.build(X + 30, nlist=8, m=6, refine="int8", device="cpu")
    assert_same_neighbours(exported(ours).search(Q + 30, 10), ours.search(Q + 30, 10))


@pytest.mark.parametrize("refine", [None, "int8"])
def test_a_mapped_index_with_additions_and_removals(device, exported, tmp_path, refine):
    small_index("cpu", refine=refine).save(tmp_path / "ours")
    ours = ivfpq.load(tmp_path / "ours", device=device, mmap=True)
    ours.add(Q, IDS[: len(Q)])
    ours.remove(np.append(np.arange(0, 2000, 3), IDS[0]))
    theirs = exported(ours)
    assert theirs.ntotal == len(ours)
    assert_same_neighbours(theirs.search(Q, 10), ours.search(Q, 10))


def test_an_import_outlives_its_file(imported, path):
    ours = imported(made("IDMap2,OPQ4_16,IVF8,PQ4x6,RFlat"))
    before = ours.__getstate__()
    np.memmap(path, np.uint8, "r+")[:] = 0
    assert ours.__getstate__() == before


def changed(index, **attributes):
    for name, value in attributes.items():
        setattr(index, name, value)
    return index


def unfilled(recipe):
    index = faiss.index_factory(DIM, recipe)
    for layer in layers(index):
        layer.is_trained = True
    return index


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: unfilled("Flat"), "IndexFlatL2"),
        (lambda: unfilled("IDMap,HNSW8"), "IndexHNSW"),
        (lambda: unfilled("IVF8,Flat"), "IndexIVFFlat"),
        (lambda: unfilled("IVF8,SQ8"), "IndexIVFScalarQuantizer"),
        (lambda: unfilled("IVF8,PQ6x4fs"), "IndexIVFPQFastScan"),
        (lambda: unfilled("IVF8,PQ6+6"), "IndexIVFPQR"),
        (lambda: unfilled("IMI2x2,PQ6"), "MultiIndexQuantizer"),
        (lambda: unfilled("PCA12,IVF8,PQ6"), "PCAMatrix"),
        (lambda: faiss.index_factory(DIM, "IVF8,PQ6"), "not trained"),
        (lambda: faiss.index_factory(DIM, "OPQ6,IVF8,PQ6"), "not trained"),
        (lambda: made("IVF8,PQ6x4,Refine(SQ8)"), "refine index is IndexScalarQuantizer"),
        (lambda: made("IVF8,PQ1x9"), "9 bits"),
        (lambda: made("OPQ4_32,IVF8,PQ4x4"), "24 dimensions to 32"),
        (lambda: made("Pad28,IVF8,PQ4x4"), "RemapDimensionsTransform"),
        (lambda: made("L2norm,IVF8,PQ6x4,RFlat"), "NormalizationTransform .* inside IndexRefine"),
        (lambda: changed(made("IVF8,PQ6"), by_residual=False), "by_residual"),
        (lambda: changed(made("IVF8,PQ6"), metric_type=faiss.METRIC_L1), "metric is number 2"),
        (lambda: changed(made("IVF8,PQ6"), metric_type=0), "IndexFlatL2 .*, not IndexFlatIP"),
        (lambda: made("IVF8,PQ6", rows=3, ids=[4, 5, 4]), "duplicate ids, such as 4"),
        (lambda: made("IDMap,IVF8,PQ6", rows=3, ids=[5, 5, 4]), "duplicate ids, such as 5"),
        (lambda: made("IVF8,PQ6", rows=2, ids=[4, -2]), "negative id -2"),
        (lambda: linear(2 * np.eye(DIM), 0, "l2"), "not a rotation"),
        (lambda: linear(np.eye(DIM), 1, "ip"), "has a bias"),
    ],
)
def test_what_we_cannot_represent_is_refused_by_name(imported, make, message):
    with pytest.raises(ivfpq.IndexFileError, match=f"index.faiss' cannot be imported.*{message}"):
        imported(make())


def test_another_coarse_quantizer_can_be_swapped_for_a_flat_one(imported):
    theirs = made("IVF8_HNSW8,PQ6")
    with pytest.raises(ivfpq.IndexFileError, match="coarse quantizer is IndexHNSW"):
        imported(theirs)
    expected, flat = theirs.search(Q, 10), faiss.IndexFlat(DIM, theirs.metric_type)
    flat.add(theirs.quantizer.reconstruct_n(0, theirs.nlist))
    theirs.own_fields, theirs.quantizer = False, flat
    assert_same_neighbours(imported(theirs).search(Q, 10), expected)
