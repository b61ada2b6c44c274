#include "Opt.h"

#include "mlir/IR/DialectRegistry.h"
#include "mlir/Tools/mlir-opt/MlirOptMain.h"
#include "llvm/Support/MemoryBuffer.h"

using namespace mlir;

std::pair<std::optional<std::string>, std::string>
mlir_mesh::parseOptFlags(const std::vector<std::string> &arguments, DialectRegistry &registry) {
  // The parser keeps pointers into its arguments.
  static std::vector<std::string> kept = arguments;
  std::vector<char *> argv;
  for (std::string &argument : kept)
    argv.push_back(argument.data());
  std::string title = "mlir-opt with the mesh dialect and its passes.\n\n"
                      "  --plugin=<file.py or module> imports Python passes or rules first.\n";
  auto [input, output] = registerAndParseCLIOptions(argv.size(), argv.data(), title, registry);
  MlirOptMainConfig config = MlirOptMainConfig::createFromCLOptions();
  if (config.shouldShowDialects() || config.shouldListPasses())
    return {std::nullopt, output};
  return {input, output};
}

bool mlir_mesh::runOpt(const std::string &input, const std::string &name, DialectRegistry &registry,
                       std::string &output) {
  llvm::raw_string_ostream stream(output);
  LogicalResult result = MlirOptMain(stream, llvm::MemoryBuffer::getMemBufferCopy(input, name),
                                     registry, MlirOptMainConfig::createFromCLOptions());
  llvm::outs().flush();
  return succeeded(result);
}
