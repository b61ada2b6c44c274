#include "Inspect.h"
#include "Dialect.h"

#include "llvm/ADT/DenseSet.h"

using namespace mlir;
using namespace mlir_mesh;

Operation *mlir_mesh::shardingOf(Operation *op) {
  if (isa<ShardOp, ShardShapeOp>(op))
    for (Value operand : op->getOperands())
      if (auto sharding = operand.getDefiningOp<ShardingOp>())
        return sharding;
  return nullptr;
}

StringAttr mlir_mesh::meshName(Attribute attr) {
  if (auto shard = dyn_cast_if_present<ShardAttr>(attr))
    attr = shard.getFields().get("mesh");
  else if (auto layout = dyn_cast_if_present<LayoutAttr>(attr))
    attr = layout.getFields().get("mesh");
  auto symbol = dyn_cast_if_present<FlatSymbolRefAttr>(attr);
  return symbol ? symbol.getAttr() : nullptr;
}

StringAttr mlir_mesh::meshName(Operation *op) {
  if (Operation *sharding = shardingOf(op))
    op = sharding;
  return meshName(op->getInherentAttr(isa<ShardOp>(op) ? "shard" : "mesh").value_or(nullptr));
}

Operation *mlir_mesh::lookupLeadingMesh(Operation *from, StringAttr name) {
  Operation *table = SymbolTable::getNearestSymbolTable(from);
  if (!name || !table || table->getRegion(0).empty())
    return nullptr;
  for (Operation &op : table->getRegion(0).front()) {
    if (!isa<MeshOp, ClusterOp>(op))
      break;
    if (op.getInherentAttr("sym_name") == name)
      return &op;
  }
  return nullptr;
}

Operation *mlir_mesh::lookupSymbol(Operation *from, StringAttr name) {
  return name ? SymbolTable::lookupNearestSymbolFrom(from, name) : nullptr;
}

bool mlir_mesh::isOldSpelling(Operation *op) {
  if (auto shard = dyn_cast<ShardOp>(op))
    return !shard.getSharding();
  if (auto query = dyn_cast<ShardShapeOp>(op))
    return query.getDevice().empty();
  return isa<ClusterOp, ClusterShapeOp, ProcessIndexOp>(op);
}

static bool hasOldEncoding(Operation *op, AttrTypeWalker &walker) {
  auto holds = [&](auto item) { return walker.walk(item).wasInterrupted(); };
  if (llvm::any_of(op->getResultTypes(), holds) || holds(Attribute(op->getAttrDictionary())))
    return true;
  for (Region &region : op->getRegions())
    for (Block &block : region)
      if (llvm::any_of(block.getArgumentTypes(), holds))
        return true;
  return false;
}

bool mlir_mesh::hasOldForms(Operation *root) {
  auto *dialect = root->getContext()->getLoadedDialect<MeshDialect>();
  if (!dialect)
    return false;
  AttrTypeWalker walker;
  walker.addWalk([](RankedTensorType type) {
    return isa_and_present<ShardAttr>(type.getEncoding()) ? WalkResult::interrupt()
                                                          : WalkResult::advance();
  });
  llvm::SmallDenseSet<StringAttr> seen;
  auto isOld = [&](Operation *op) {
    if (dialect->hasShardAttr && hasOldEncoding(op, walker))
      return true;
    if (op->getDialect() != dialect)
      return false;
    StringAttr name = meshName(op);
    return isOldSpelling(op) ||
           (seen.insert(name).second && isa_and_present<ClusterOp>(lookupSymbol(op, name)));
  };
  return root
      ->walk([&](Operation *op) {
        return isOld(op) ? WalkResult::interrupt() : WalkResult::advance();
      })
      .wasInterrupted();
}
