// Conversions between MLIR's C++ objects and those of the host's bindings. They go through
// capsules, so our nanobind need not be the host's. Null is None. All need the GIL.

#pragma once

#include <nanobind/nanobind.h>

#include "mlir/IR/BuiltinOps.h"
#include "mlir/IR/OwningOpRef.h"

namespace mlir_mesh {

nanobind::object toPython(mlir::Operation *op);
/// Python takes ownership.
nanobind::object toPython(mlir::OwningOpRef<mlir::ModuleOp> module);
nanobind::object toPython(mlir::Value value);
nanobind::object toPython(mlir::Type type);
nanobind::object toPython(mlir::Attribute attr);
nanobind::object toPython(mlir::Location location);

/// These throw if given an object of another class. An op may be an `Operation` or an `OpView`.
mlir::Operation *toOperation(nanobind::handle object);
mlir::Value toValue(nanobind::handle object);
mlir::Type toType(nanobind::handle object);
mlir::Attribute toAttribute(nanobind::handle object);
mlir::Location toLocation(nanobind::handle object);
mlir::MLIRContext *toContext(nanobind::handle object);
mlir::DialectRegistry *toRegistry(nanobind::handle object);

} // namespace mlir_mesh
