"""How well stored vectors fit the training, beside how well the training data did."""

from typing import NamedTuple

import numpy as np

from ivfpq.arrays import Vectors
from ivfpq.backends.protocol import Backend, Engine
from ivfpq.backends.types import HostArray
from ivfpq.errors import BadRowError
from ivfpq.quantizer import Quantizer

SAMPLE_ROWS = 256


class Drift(NamedTuple):
    """Mean squared errors of codes, from samples."""

    trained: float | None = None  # of the first vectors added, if the training came from elsewhere
    stored: float | None = None

    def after(self, error: float | None, rows: int, size: int) -> "Drift":
        """Once `rows` vectors with this error have joined `size` others."""
        if error is None or not rows:
            return self
        stored = (error * rows + (self.stored or 0) * size) / (
            rows + size * (self.stored is not None)
        )
        return Drift(error if self.trained is None else self.trained, stored)

    @property
    def ratio(self) -> float | None:
        if self.trained is None or not self.stored:
            return None
        return self.stored / max(self.trained, self.stored / 1000)


def sample_rows(rows: int, count: int = SAMPLE_ROWS) -> HostArray:
    """Up to `count` row numbers, evenly spread."""
    count = min(rows, count)
    return np.arange(count) * rows // max(count, 1)


def code_error(backend: Backend, engine: Engine, quantizer: Quantizer, x: HostArray) -> float:
    """The mean squared error of the codes of these rows, in the prepared space."""
    prepared = backend.prepare(engine.space, backend.upload(x))
    labels = backend.assign(prepared, engine.centroids[None])
    codes, _ = engine.encode(prepared, labels)
    x, labels, codes = (backend.download(array) for array in (prepared, labels, codes))
    errors = x - quantizer.model.centroids[labels[:, 0]] - quantizer.residuals(codes)
    return float(np.einsum("ij,ij->", errors, errors, dtype=np.float64)) / len(x)


def training_error(backend: Backend, engine: Engine, quantizer: Quantizer, x: Vectors) -> float:
    rows = sample_rows(x.rows)
    try:
        return code_error(backend, engine, quantizer, x.take(rows))
    except BadRowError as error:
        raise x.refusal(int(rows[error.row])) from None
