// Changes to IR for which the host's bindings have no call.

#pragma once

#include "mlir/IR/Operation.h"

namespace mlir_mesh {

/// Removes `#mesh.shard` encodings from every type in `root`, those within attributes too.
void stripOldEncodings(mlir::Operation *root);

void replaceType(mlir::Operation *root, mlir::Type from, mlir::Type to);

/// Folds each op in `root` once, then erases unused constants.
void foldOnce(mlir::Operation *root);

} // namespace mlir_mesh
