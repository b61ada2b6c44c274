// Two ops have an attribute that LLVM 21's lack. Where it is present, it shares the slot of another
// attribute, so that bytecode written by LLVM 21 reads unchanged.

#include "Dialect.h"

using namespace mlir;
using namespace mlir_mesh;

/// Before this version, the sizes of operand segments were an attribute.
constexpr int64_t nativeSegmentsVersion = 6;

LogicalResult ShardingOp::readProperties(DialectBytecodeReader &reader, OperationState &state) {
  Properties &properties = state.getOrAddProperties<Properties>();
  MutableArrayRef<int32_t> segments(properties.operandSegmentSizes);
  bool native = reader.getBytecodeVersion() >= nativeSegmentsVersion;
  if (failed(reader.readAttribute(properties.mesh)))
    return failure();
  if (!native) {
    DenseI32ArrayAttr sizes;
    if (failed(reader.readAttribute(sizes)) || sizes.asArrayRef().size() != segments.size())
      return reader.emitError("malformed mesh.sharding");
    llvm::copy(sizes.asArrayRef(), segments.begin());
  }
  Attribute axes;
  if (failed(reader.readOptionalAttribute(properties.partial_axes)) ||
      failed(reader.readOptionalAttribute(properties.partial_type)) ||
      failed(reader.readAttribute(axes)) ||
      failed(reader.readOptionalAttribute(properties.static_halo_sizes)) ||
      failed(reader.readOptionalAttribute(properties.static_sharded_dims_offsets)))
    return failure();
  if (auto both = dyn_cast<ArrayAttr>(axes); both && both.size() == 2) {
    axes = both[0];
    properties.factors = dyn_cast<ArrayAttr>(both[1]);
  }
  properties.split_axes = dyn_cast<AxesArrayAttr>(axes);
  return native ? reader.readSparseArray(segments) : success();
}

void ShardingOp::writeProperties(DialectBytecodeWriter &writer) {
  Properties &properties = getProperties();
  ArrayRef<int32_t> segments(properties.operandSegmentSizes);
  bool native = writer.getBytecodeVersion() >= nativeSegmentsVersion;
  writer.writeAttribute(properties.mesh);
  if (!native)
    writer.writeAttribute(DenseI32ArrayAttr::get(getContext(), segments));
  writer.writeOptionalAttribute(properties.partial_axes);
  writer.writeOptionalAttribute(properties.partial_type);
  Attribute axes = properties.split_axes;
  writer.writeAttribute(
      properties.factors ? ArrayAttr::get(getContext(), {axes, properties.factors}) : axes);
  writer.writeOptionalAttribute(properties.static_halo_sizes);
  writer.writeOptionalAttribute(properties.static_sharded_dims_offsets);
  if (native)
    writer.writeSparseArray(segments);
}

LogicalResult ShardOp::readProperties(DialectBytecodeReader &reader, OperationState &state) {
  Properties &properties = state.getOrAddProperties<Properties>();
  Attribute slot;
  if (failed(reader.readOptionalAttribute(slot)))
    return failure();
  auto several = dyn_cast_if_present<ArrayAttr>(slot);
  for (Attribute attr : several ? several.getValue() : ArrayRef(slot)) {
    if (auto unit = dyn_cast_if_present<UnitAttr>(attr))
      properties.annotate_for_users = unit;
    else
      properties.shard = dyn_cast_if_present<ShardAttr>(attr);
  }
  return success();
}

void ShardOp::writeProperties(DialectBytecodeWriter &writer) {
  Attribute unit = getAnnotateForUsersAttr(), shard = getShardAttr();
  writer.writeOptionalAttribute(unit && shard ? ArrayAttr::get(getContext(), {unit, shard})
                                : unit        ? unit
                                              : shard);
}
