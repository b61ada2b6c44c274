"""The patterns that the stock `canonicalize` applies."""

from __future__ import annotations

from mlir import ir

from mlir_mesh.dialect import native


@native.hook
def canonicalize(op: ir.Operation) -> None:
    return None
