"""The files that commands read IR from and write to. The name `-` is a standard stream."""

from __future__ import annotations

import codecs
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import BinaryIO

from ..errors import MeshError
from ..files import read_bytes, replacing


def display_name(path: str) -> str:
    return "<stdin>" if path == "-" else path.encode(errors="replace").decode()


def read_ir(path: str) -> bytes:
    """Text or bytecode, as MLIR's parser takes it."""
    data = sys.stdin.buffer.read() if path == "-" else read_bytes(path)
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        raise MeshError(f"{display_name(path)}: error: this is UTF-16 text; save it as UTF-8")
    return data.removeprefix(codecs.BOM_UTF8)


def check_outputs(output: str | None, *saved: str | None) -> None:
    """Refuses before the work, which for a search is long, what would lose a file after it."""
    if "-" in saved:
        raise MeshError("--save-plan and --save-annotated take a file's name, not '-'")
    seen = set()
    for path in (output, *saved):
        if not path or path == "-" or (os.path.exists(path) and not os.path.isfile(path)):
            continue
        target = os.path.realpath(path)
        if not os.path.isdir(os.path.dirname(target)):
            raise MeshError(f"{path}: error: cannot write the file: its folder does not exist")
        if target in seen:
            raise MeshError(f"{path}: error: two outputs are given this one file")
        seen.add(target)


@contextmanager
def writing(path: str | None) -> Iterator[BinaryIO]:
    """Standard output, or a file that replaces `path` only if the block ends without error."""
    if path is None or path == "-":
        yield sys.stdout.buffer
        sys.stdout.buffer.flush()
    else:
        with replacing(path) as file:
            yield file
