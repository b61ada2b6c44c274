"""Source locations in messages."""

from __future__ import annotations

import re

from mlir import ir

from mlir_mesh.dialect import native
from mlir_mesh.errors import MeshError
from mlir_mesh.sharding import limits

_UNKNOWN = "<unknown>"
_LOCATED = re.compile(rf"(?:([^\n]*?):(\d+):(\d+)|{_UNKNOWN}): error: (.*)", re.DOTALL)
_BRACES = re.compile(rb'[{}]|"[^"\\\n]*(?:\\.[^"\\\n]*)*"|//.*')
"""A brace, or a string or a comment, in which braces do not count."""
_OTHER_BRACES = 20
"""Room for the module, the function, an op's own body and its attributes."""


def _position(location: ir.Location) -> str | None:
    if location.is_a_file():
        # Line 0 is the whole file: the parser puts an implicit module there.
        line = location.start_line
        return (
            f"{location.filename}:{line}:{location.start_col}" if line else str(location.filename)
        )
    if location.is_a_name():
        return _position(location.child_loc)
    if location.is_a_callsite():
        return _position(location.callee) or _position(location.caller)
    if location.is_a_fused():
        return next(filter(None, map(_position, location.locations)), None)
    return None


def where(location: ir.Location) -> str:
    """A location as `model.mlir:12:8`, else its name, else `<unknown>`."""
    return _position(location) or (location.name_str if location.is_a_name() else _UNKNOWN)


def located(place: ir.Operation | ir.Value | ir.Location, message: str) -> str:
    """A message as a compiler prints it: `model.mlir:12:8: error: message`."""
    location = place if isinstance(place, ir.Location) else place.location
    return f"{where(location)}: error: {message}"


def emit_error(message: str, fallback: ir.Location) -> None:
    """Emits a diagnostic, at the place that the message names if `located` made it."""
    location = fallback
    if match := _LOCATED.fullmatch(message):
        file, line, column, message = match.groups()
        if line:
            location = ir.Location.file(file, int(line), int(column), context=fallback.context)
    native.emit(location, "error", message.removeprefix(f"{where(location)}: error: "))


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


def parse_module(data: bytes, name: str) -> ir.Module:
    """Text or bytecode as a module of the current context, with `name` in its locations."""
    _refuse_deep_text(data, name)
    context, errors = ir.Context.current, []

    def collect(diagnostic: ir.Diagnostic) -> bool:
        if diagnostic.severity != ir.DiagnosticSeverity.ERROR:
            return False
        errors.append(f"{_position(diagnostic.location) or name}: error: {diagnostic.message}")
        return True

    with context.attach_diagnostic_handler(collect):
        module = native.parse_module(data, name, context)
    if module is None:
        raise MeshError(errors[0] if errors else f"{name}: error: this is not valid IR")
    return module
