// Questions about IR that would be slow to ask op by op from Python.

#pragma once

#include "mlir/IR/Operation.h"

namespace mlir_mesh {

/// The `mesh.sharding` that gives an op its sharding, or null.
mlir::Operation *shardingOf(mlir::Operation *op);

/// The name of the mesh that an op or an attribute refers to, or null.
mlir::StringAttr meshName(mlir::Operation *op);
mlir::StringAttr meshName(mlir::Attribute attr);

/// The symbol in the nearest table at or around `from`, or null. Takes linear time.
mlir::Operation *lookupSymbol(mlir::Operation *from, mlir::StringAttr name);

/// As `lookupSymbol`, but sees only the meshes that open the table.
mlir::Operation *lookupLeadingMesh(mlir::Operation *from, mlir::StringAttr name);

/// Whether an op of this dialect is written in a way that LLVM 21 does not have.
bool isOldSpelling(mlir::Operation *op);

/// Whether anything in `root` has an old spelling or an old encoding, or refers to a cluster.
bool hasOldForms(mlir::Operation *root);

} // namespace mlir_mesh
