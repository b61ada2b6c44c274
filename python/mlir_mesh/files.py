"""Reading a user's file and replacing one, with errors that name it."""

from __future__ import annotations

import json
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from .errors import MeshError

StrPath = str | os.PathLike[str]


def read_bytes(path: StrPath, limit: int = -1) -> bytes:
    """The contents of a file, or its first `limit` bytes."""
    try:
        with open(path, "rb") as file:
            return file.read(limit)
    except OSError as error:
        raise MeshError(f"{path}: error: cannot read the file: {error.strerror}") from None


def decode(data: bytes, path: StrPath) -> str:
    """The text of a file, in the Unicode encoding that its first bytes show."""
    try:
        return data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        problem = f"this is not {error.encoding.upper()} text; save it as UTF-8"
        raise MeshError(f"{path}:{line}: error: {problem}") from None


def as_utf8(data: bytes, path: StrPath) -> bytes:
    """Text as UTF-8 with no byte order mark. Other bytes, such as bytecode, stay as they are."""
    return data if json.detect_encoding(data) == "utf-8" else decode(data, path).encode()


@contextmanager
def replacing(path: StrPath) -> Iterator[BinaryIO]:
    """A file to write, which takes the place of `path` only if the block ends without error."""
    try:
        if os.path.exists(path) and not os.path.isfile(path):
            # A device or a pipe, such as /dev/stdout, must stay what it is.
            with open(path, "wb") as file:
                yield file
            return
        target = Path(path).resolve()
        with tempfile.TemporaryDirectory(dir=target.parent, prefix=".mlir-mesh-") as folder:
            draft = Path(folder, target.name)
            with open(draft, "wb") as file:
                yield file
            if target.exists():
                shutil.copymode(target, draft)
            draft.replace(target)
    except OSError as error:
        raise MeshError(f"{path}: error: cannot write the file: {error.strerror}") from None
