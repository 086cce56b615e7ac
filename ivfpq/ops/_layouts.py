"""Tensor layouts: the lengths of their axes, and moving data between them."""

from typing import Any, NamedTuple

from ivfpq.backends.types import Array
from ivfpq.checks import integer, one_of
from ivfpq.ops._arguments import as_array, integer_list, library_of

_PLAIN = ("NCHW", "NHWC", "HWCN", "NDHWC", "NCDHW", "DHWCN", "DHWNC")
_AXES = {layout: tuple(layout) for layout in _PLAIN} | {
    "ND": tuple("NCHW"),  # at rank 4; at any other its axes have no names
    "NC1HWC0": ("N", "C1", "H", "W", "C0"),
    "C1HWNCoC0": ("C1", "H", "W", "N", "Co", "C0"),
}
_SOURCES = (*_PLAIN, "ND", "NC1HWC0")
_N0 = 16  # the rows of a FRACTAL_Z tile
_MAX_C0 = 65_536


class AxisValues(NamedTuple):
    """The length of each named axis; 1 where a layout has none."""

    N: int = 1
    C: int = 1
    H: int = 1
    W: int = 1
    C1: int = 1
    C0: int = 1
    Co: int = 1
    D: int = 1


def axis_values(shape: Any, layout: str, *, c0: int = 16) -> AxisValues:
    """The named axes of `shape`, with C channels seen as C1 blocks of C0."""
    shape, c0 = integer_list("shape", shape, None, 0), integer("c0", c0, 1, _MAX_C0)
    if one_of("layout", layout, tuple(_AXES)) == "ND" and len(shape) != 4:
        return AxisValues(C0=c0)
    given = _named(shape, layout)
    if layout == "NC1HWC0":
        return AxisValues(**given, C=given["C1"] * given["C0"])
    if layout == "C1HWNCoC0":
        return AxisValues(**given | {"C0": c0}, C=given["C1"] * c0)
    return AxisValues(**given, C1=-(-given["C"] // c0), C0=c0, Co=c0)


def _named(shape: list[int], layout: str) -> dict[str, int]:
    if len(shape) != len(_AXES[layout]):
        raise ValueError(
            f"the shape is {tuple(shape)}, but layout {layout} needs {len(_AXES[layout])} axes."
        )
    return dict(zip(_AXES[layout], shape, strict=True))


def convert_layout(
    x: Any, source: str, target: str, *, c0: int | None = None, channels: int | None = None
) -> Array:
    """A new contiguous array with x's values in layout `target`.

    NC1HWC0 and FRACTAL_Z hold the channels in zero-padded blocks of `c0`: by default 32 for 8-bit
    types, else 16. From NC1HWC0, `channels` says how many to keep; by default, all.
    """
    if source == "FRACTAL_Z":
        raise ValueError(
            "source is 'FRACTAL_Z', whose first axis merges C1, H and W, so it can only be a "
            "target. Convert from the array that it was made from."
        )
    one_of("source", source, _SOURCES)
    one_of("target", target, (*_SOURCES, "FRACTAL_Z"))
    if channels is not None and source != "NC1HWC0":
        raise ValueError(f"channels is {channels!r}, but only NC1HWC0 has any to trim; omit it.")
    with library_of(x) as xp:
        x = as_array(x)
        c0 = (32 if x.itemsize == 1 else 16) if c0 is None else integer("c0", c0, 1, _MAX_C0)
        if source == target == "ND":
            return x.copy()
        have = tuple(_named(list(x.shape), source))
        if source == "NC1HWC0":
            x, have = _unblocked(x, channels), _AXES["NCHW"]
        blocked = target in ("NC1HWC0", "FRACTAL_Z")
        want = _AXES["NCHW" if blocked else target]
        if len(have) != len(want):
            raise ValueError(
                f"only one of {source} and {target} has a D axis; convert between layouts that "
                "both have it, or both lack it."
            )
        x = x.transpose(*map(have.index, want))
        return _blocked(xp, x, c0, target == "FRACTAL_Z") if blocked else x.copy()


def _unblocked(x: Array, channels: int | None) -> Array:
    n, c1, h, w, c0 = x.shape
    kept = c1 * c0 if channels is None else integer("channels", channels, 0, c1 * c0)
    return x.transpose(0, 1, 4, 2, 3).reshape(n, c1 * c0, h, w)[:, :kept]


def _blocked(xp: Any, x: Array, c0: int, fractal: bool) -> Array:
    """From NCHW."""
    n, c, h, w = x.shape
    n1, c1 = -(-n // _N0), -(-c // c0)
    padded = xp.zeros((n1 * _N0 if fractal else n, c1 * c0, h, w), x.dtype)
    padded[:n, :c] = x
    if not fractal:
        return padded.reshape(n, c1, c0, h, w).transpose(0, 1, 3, 4, 2).copy()
    tiles = padded.reshape(n1, _N0, c1, c0, h, w).transpose(2, 4, 5, 0, 1, 3).copy()
    return tiles.reshape(c1 * h * w, n1, _N0, c0)
