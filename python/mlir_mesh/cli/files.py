"""The files that commands read IR from and write to. The name `-` is a standard stream."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import BinaryIO

from ..errors import MeshError
from ..files import as_utf8, read_bytes, replacing
from ..sharding import limits

_BRACES = re.compile(rb'[{}]|"[^"\\\n]*(?:\\.[^"\\\n]*)*"|//.*')
"""A brace, or a string or a comment, in which braces do not count."""
_OTHER_BRACES = 20
"""Room for the module, the function, an op's own body and its attributes."""


def display_name(path: str) -> str:
    return "<stdin>" if path == "-" else path.encode(errors="replace").decode()


def read_ir(path: str) -> bytes:
    """Text or bytecode, as MLIR's parser takes it."""
    name = display_name(path)
    data = as_utf8(sys.stdin.buffer.read() if path == "-" else read_bytes(path), name)
    _refuse_deep_text(data, name)
    return data


def _refuse_deep_text(data: bytes, name: str) -> None:
    """MLIR's parser recurses on regions, and overflows the stack on some thousands of them."""
    depth = 0
    for token in () if data.startswith(b"ML\xefR") else _BRACES.finditer(data):
        depth += (token[0] == b"{") - (token[0] == b"}")
        if depth > limits.REGION_DEPTH + _OTHER_BRACES:
            line = data.count(b"\n", 0, token.start()) + 1
            column = token.start() - data.rfind(b"\n", 0, token.start())
            problem = f"regions are nested deeper than the limit of {limits.REGION_DEPTH}"
            raise MeshError(f"{name}:{line}:{column}: error: {problem}")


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
