"""What each kind of reduction means on arrays.

A boolean is a signed integer of one bit, so true is -1. Integers wrap. Every combiner is
commutative to the bit, so the members of a group agree whichever of them computes the result.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..errors import RunError

Array = NDArray[Any]
DType = np.dtype[Any]

_BITWISE: dict[str, np.ufunc] = {
    "bitwise_and": np.bitwise_and,
    "bitwise_or": np.bitwise_or,
    "bitwise_xor": np.bitwise_xor,
}
_ON_NUMBERS: dict[str, np.ufunc] = {
    "sum": np.add,
    "average": np.add,
    "product": np.multiply,
    "max": np.maximum,
    "min": np.minimum,
}
_ON_BOOLEANS: dict[str, np.ufunc] = {
    "sum": np.bitwise_xor,
    "average": np.bitwise_xor,
    "product": np.bitwise_and,
    "max": np.bitwise_and,
    "min": np.bitwise_or,
}


def is_integer(dtype: DType) -> bool:
    return dtype.kind in "biu"


def combiner(kind: str, dtype: DType) -> np.ufunc:
    """The function that combines two contributions. Raises RunError where there is none."""
    if kind in _BITWISE and is_integer(dtype):
        return _BITWISE[kind]
    if kind in _ON_NUMBERS and not (dtype.kind == "c" and kind in ("max", "min")):
        return (_ON_BOOLEANS if dtype.kind == "b" else _ON_NUMBERS)[kind]
    raise RunError(f"a reduction of kind {kind} cannot run on {dtype}")


def accumulate(kind: str, total: Array, other: Array) -> None:
    """Combines `other` into `total`."""
    function = combiner(kind, total.dtype)
    with np.errstate(all="ignore"):
        if kind in ("max", "min") and not is_integer(total.dtype):
            # NumPy takes the two zeros for equal, and returns whichever comes first.
            tied, bits = total == other, f"u{total.itemsize}"
            settle = np.bitwise_and if kind == "max" else np.bitwise_or
            function(total, other, out=total, where=~tied)
            settle(total.view(bits), other.view(bits), out=total.view(bits), where=tied)
        else:
            function(total, other, out=total)


def finish(kind: str, total: Array, count: int) -> None:
    """Turns the combination of `count` contributions into their reduction."""
    if kind != "average" or count == 1:
        return
    if is_integer(total.dtype):
        wide = total.astype(np.uint64 if total.dtype.kind == "u" else np.int64)
        total[...] = (wide - np.fmod(wide, count)) // count
    else:
        with np.errstate(all="ignore"):
            total[...] = total.astype(np.promote_types(total.dtype, np.float32)) / count


def combine(kind: str, parts: Sequence[Array], total: Array) -> None:
    """Stores in `total` the combination of `parts`, from first to last."""
    total[...] = parts[0]
    for part in parts[1:]:
        accumulate(kind, total, part)


def neutral(kind: str, like: Array) -> Array:
    """What further devices can contribute, so that the reduction is still `like`."""
    dtype = like.dtype
    function = combiner(kind, dtype)
    value: Any = 0
    if kind == "average":
        return like
    if function is np.bitwise_and:
        value = ~np.zeros((), dtype)
    elif function is np.multiply:
        value = 1
    elif function is np.maximum:
        value = np.iinfo(dtype).min if is_integer(dtype) else -np.inf
    elif function is np.minimum:
        value = np.iinfo(dtype).max if is_integer(dtype) else np.inf
    elif not is_integer(dtype):
        value = -0.0
    return np.full(like.shape, value, dtype)
