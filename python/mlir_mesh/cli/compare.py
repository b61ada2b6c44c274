"""Whether two arrays are the same but for rounding."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from ..sharding.reductions import Array

_TOLERANCES = {"float16": 1e-2, "bfloat16": 5e-2}
_TOLERANCE = 1e-4
_SMALLEST_SCALE = 0.01
"""A result that is zero in exact arithmetic is all rounding noise, and has no scale of its own."""


class Difference(NamedTuple):
    error: float | None
    """The largest absolute difference. None if it is not finite, or if the shapes differ."""
    fault: str | None
    """What is wrong, if the arrays do not match."""


def default_tolerance(arrays: Iterable[Array]) -> float:
    """Rounding in the coarsest type among a program's arguments and results reaches all results."""
    return max([_TOLERANCE, *[_TOLERANCES.get(array.dtype.name, 0) for array in arrays]])


def is_exact(array: Array) -> bool:
    return array.dtype.kind in "biu"


def compare(got: Array, expected: Array, tolerance: float) -> Difference:
    """Integers must be equal. A float may differ by `tolerance * (abs(expected) + scale)`.

    The scale is the lower quartile of the magnitudes, which a mask's huge values do not move.
    """
    if got.shape != expected.shape:
        return Difference(None, f"the shape is {got.shape}, not {expected.shape}")
    wide = np.complex128 if "c" in (got.dtype.kind, expected.dtype.kind) else np.float64
    a, b = got.astype(wide).ravel(), expected.astype(wide).ravel()
    with np.errstate(invalid="ignore", over="ignore"):
        errors = np.where((a == b) | (np.isnan(a) & np.isnan(b)), 0, np.abs(a - b))
        if is_exact(got) and is_exact(expected):
            wrong = (got != expected).ravel()
        else:
            magnitudes = np.where(np.isfinite(b), np.abs(b), 0)
            nonzero = magnitudes[magnitudes > 0]
            scale = max(np.quantile(nonzero, 0.25) if nonzero.size else 0, _SMALLEST_SCALE)
            wrong = ~(errors <= tolerance * (magnitudes + scale))
    largest = float(errors.max(initial=0))
    fault = None
    if wrong.any():
        at = np.unravel_index(wrong.argmax(), got.shape)
        fault = (
            f"{wrong.sum():,} of {wrong.size:,} elements differ; "
            f"at {[int(n) for n in at]} it is {got[at]!s}, not {expected[at]!s}"
        )
    return Difference(largest if np.isfinite(largest) else None, fault)
