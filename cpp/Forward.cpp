#include "Forward.h"
#include "Dialect.h"
#include "Hooks.h"

#include "mlir/IR/BuiltinDialect.h"
#include "mlir/IR/PatternMatch.h"
#include "mlir/Pass/Pass.h"
#include "mlir/Pass/PassRegistry.h"

#include <list>

using namespace mlir;
using namespace mlir_mesh;

namespace {

struct ForwardingPattern : RewritePattern {
  ForwardingPattern(StringRef root, MLIRContext *context) : RewritePattern(root, 1, context) {}

  LogicalResult matchAndRewrite(Operation *op, PatternRewriter &rewriter) const final {
    Operation *previous = op->getPrevNode();
    SmallVector<Value> replacement;
    // A pattern cannot fail its pass, and the bindings abort on an error from one that succeeds.
    if (hooks::Error error = hooks::canonicalize(op, replacement))
      return emitWarning(op->getLoc(), *error);
    if (replacement.empty())
      return failure();
    // Python builds without the rewriter, which must still hear of the new ops.
    if (OpBuilder::Listener *listener = rewriter.getListener())
      for (Operation *added = op->getPrevNode(); added != previous; added = added->getPrevNode())
        listener->notifyOperationInserted(added, {});
    rewriter.replaceOp(op, replacement);
    return success();
  }
};

/// A printed pipeline lists every option, and must read back the same.
constexpr const char *unset = "<default>";

struct PassDefinition {
  std::string name, summary, anchor;
  std::vector<std::string> options;
  Flags flags;
  TypeID id;
};

void loadAllDialects(MLIRContext *context, BuiltinDialect *) {
  context->loadAllAvailableDialects();
}

class ForwardingPass : public Pass {
public:
  explicit ForwardingPass(std::shared_ptr<const PassDefinition> shared)
      : Pass(shared->id,
             shared->anchor.empty() ? std::nullopt : std::optional<StringRef>(shared->anchor)),
        definition(std::move(shared)) {
    for (const std::string &name : definition->options)
      options.emplace_back(*this, name, llvm::cl::init(unset));
    for (const auto &[name, initial] : definition->flags)
      flags.emplace_back(*this, name, llvm::cl::init(initial));
  }

  StringRef getName() const final { return definition->name; }
  StringRef getArgument() const final { return definition->name; }
  StringRef getDescription() const final { return definition->summary; }

  bool canScheduleOn(RegisteredOperationName name) const final {
    return definition->anchor.empty() || name.getStringRef() == definition->anchor;
  }

  // Python may build any op, and no dialect can be loaded once passes are running.
  void getDependentDialects(DialectRegistry &registry) const final {
    registry.insert<MeshDialect>();
    registry.addExtension(loadAllDialects);
  }

  LogicalResult initializeOptions(StringRef text,
                                  function_ref<LogicalResult(const Twine &)> fail) final {
    if (failed(Pass::initializeOptions(text, fail)))
      return failure();
    hooks::Error error = hooks::checkOptions(definition->name, givenOptions());
    return error ? fail(*error) : success();
  }

  void runOnOperation() final {
    hooks::Error error = hooks::runPass(definition->name, givenOptions(), getOperation());
    if (error && !error->empty())
      emitError(getOperation()->getLoc(), *error);
    if (error)
      signalPassFailure();
  }

  std::unique_ptr<Pass> clonePass() const final {
    return std::make_unique<ForwardingPass>(definition);
  }

private:
  hooks::Options givenOptions() const {
    hooks::Options given;
    for (const Option<std::string> &option : options)
      if (option.getValue() != unset)
        given.emplace_back(option.ArgStr, option.getValue());
    for (const Option<bool> &flag : flags)
      given.emplace_back(flag.ArgStr, flag.getValue() ? "true" : "false");
    return given;
  }

  std::shared_ptr<const PassDefinition> definition;
  std::list<Option<std::string>> options;
  std::list<Option<bool>> flags;
};

} // namespace

void mlir_mesh::addForwardingPatterns(RewritePatternSet &patterns) {
  MLIRContext *context = patterns.getContext();
  for (RegisteredOperationName name : context->getRegisteredOperations())
    if (isa<MeshDialect>(name.getDialect()))
      patterns.add<ForwardingPattern>(name.getStringRef(), context);
}

bool mlir_mesh::registerForwardingPass(const std::string &name, const std::string &summary,
                                       const std::string &anchor,
                                       const std::vector<std::string> &options,
                                       const Flags &flags) {
  // MLIR cannot forget a pass, so what it holds is a slot, and a later definition refills that.
  static llvm::StringMap<std::shared_ptr<const PassDefinition>> slots;
  static TypeIDAllocator ids;
  bool known = slots.contains(name);
  if (!known && (PassInfo::lookup(name) || PassPipelineInfo::lookup(name)))
    return false;
  std::shared_ptr<const PassDefinition> *slot = &slots[name];
  TypeID id = known ? (*slot)->id : ids.allocate();
  std::atomic_store(slot, std::make_shared<const PassDefinition>(
                              PassDefinition{name, summary, anchor, options, flags, id}));
  if (!known)
    registerPass([slot] { return std::make_unique<ForwardingPass>(std::atomic_load(slot)); });
  return true;
}
