// Patterns and passes that forward to Python.

#pragma once

#include <string>
#include <vector>

namespace mlir {
class RewritePatternSet;
} // namespace mlir

namespace mlir_mesh {

void addForwardingPatterns(mlir::RewritePatternSet &patterns);

/// The options that need no value, each with its default.
using Flags = std::vector<std::pair<std::string, bool>>;

/// Puts a pass into textual pipelines, or redefines one that was put there by this function.
/// Returns false if the host has a pass of that name. An empty `anchor` means any op.
bool registerForwardingPass(const std::string &name, const std::string &summary,
                            const std::string &anchor, const std::vector<std::string> &options,
                            const Flags &flags);

} // namespace mlir_mesh
