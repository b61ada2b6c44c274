// The driver of `mlir-opt`, without its reading and writing of files.

#pragma once

#include <optional>
#include <string>
#include <vector>

namespace mlir {
class DialectRegistry;
}

namespace mlir_mesh {

/// Returns the input's name, if the flags call for any input, and the output's. Exits the process
/// on a bad flag or after `--help`. A process can do this once.
std::pair<std::optional<std::string>, std::string>
parseOptFlags(const std::vector<std::string> &arguments, mlir::DialectRegistry &registry);

/// Does to `input` what the flags say, and prints diagnostics. Returns whether it succeeded.
bool runOpt(const std::string &input, const std::string &name, mlir::DialectRegistry &registry,
            std::string &output);

} // namespace mlir_mesh
