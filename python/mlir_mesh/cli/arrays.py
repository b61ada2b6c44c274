"""Arrays in files: an `.npz` archive, or a folder of `.npy` files."""

from __future__ import annotations

import re
import zipfile
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import MeshError
from ..sharding.reductions import Array
from .files import writing


def read_arrays(path: str) -> dict[str, Array]:
    """The arrays by name. Those in a folder are mapped, so that only what is used is read."""
    if Path(path).is_dir():
        arrays: dict[str, Array] = {}
        for file in Path(path).glob("*.npy"):
            with _reading(file, "an .npy file"):
                arrays[file.stem] = np.lib.format.open_memmap(file, mode="r")
        return arrays
    with _reading(path, "an .npz archive"), open(path, "rb") as stream:
        return dict(np.lib.npyio.NpzFile(stream))


@contextmanager
def _reading(path: str | Path, kind: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise MeshError(f"{path}: error: cannot read the file: {error.strerror or error}") from None
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise MeshError(f"{path}: error: this is not {kind} of plain arrays: {error}") from None


def arguments_in(arrays: Mapping[str, Array], names: Sequence[str], path: str) -> list[Array]:
    """Each argument's array, stored as `argN`, under its name, or as `numpy.savez` numbers them."""
    found = []
    for index, name in enumerate(names):
        keys = [key for key in (f"arg{index}", name, f"arr_{index}") if key in arrays]
        if not keys:
            wanted = f"arg{index}" + ("" if name == f"arg{index}" else f" or {name!r}")
            held = ", ".join(map(repr, list(arrays)[:8])) + ", ..." * (len(arrays) > 8)
            raise MeshError(f"{path}: error: there is no array {wanted}; it has {held or 'none'}")
        found.append(arrays[keys[0]])
    _refuse_extra(arrays, "arg", len(names), "argument", path)
    return found


def results_in(arrays: Mapping[str, Array], like: Sequence[Array], path: str) -> dict[int, Array]:
    """The expected results, of which a file may hold any or none."""
    _refuse_extra(arrays, "out", len(like), "result", path)
    found = {}
    for index, result in enumerate(like):
        if (array := arrays.get(f"out{index}")) is not None:
            if array.dtype == np.dtype("V2") and result.itemsize == 2:  # As files hold bf16.
                array = array.view(result.dtype)
            elif array.dtype.kind not in "biufc":
                raise MeshError(f"{path}: error: out{index} holds {array.dtype}, not numbers")
            found[index] = array
    return found


def _refuse_extra(arrays: Mapping[str, Array], stem: str, count: int, noun: str, path: str) -> None:
    for key in arrays:
        if (number := re.fullmatch(rf"{stem}([0-9]{{1,9}})", key)) and int(number[1]) >= count:
            raise MeshError(
                f"{path}: error: there is an array {key}, but the function has "
                f"{count} {noun}{'s' * (count != 1)}"
            )


def write_results(path: str, results: Sequence[Array]) -> None:
    with writing(path) as file:
        named: dict[str, Any] = {f"out{index}": array for index, array in enumerate(results)}
        np.savez(file, **named)
