#ifndef MESH_TYPES_TD
#define MESH_TYPES_TD

include "MeshDialect.td"
include "mlir/IR/AttrTypeBase.td"
include "mlir/IR/EnumAttr.td"

def Mesh_ShardingType : TypeDef<Mesh_Dialect, "Sharding"> {
  let mnemonic = "sharding";
  let summary = "a sharding";
  let description = [{
    How a tensor lies on a mesh, as made by `mesh.sharding`.
  }];
}

def Mesh_ReductionKind : I32EnumAttr<"ReductionKind", "a reduction", [
  I32EnumAttrCase<"Sum", 1, "sum">,
  I32EnumAttrCase<"Max", 2, "max">,
  I32EnumAttrCase<"Min", 3, "min">,
  I32EnumAttrCase<"Product", 4, "product">,
  I32EnumAttrCase<"Average", 5, "average">,
  I32EnumAttrCase<"BitwiseAnd", 6, "bitwise_and">,
  I32EnumAttrCase<"BitwiseOr", 7, "bitwise_or">,
  I32EnumAttrCase<"BitwiseXor", 8, "bitwise_xor">,
  I32EnumAttrCase<"Generic", 100, "generic">
]> {
  let cppNamespace = "::mlir_mesh";
  let genSpecializedAttr = 0;
}

def Mesh_ReductionAttr : EnumAttr<Mesh_Dialect, Mesh_ReductionKind, "partial"> {
  let assemblyFormat = ?;
  let hasCustomAssemblyFormat = 1;
  let description = [{
    One of `sum`, `max`, `min`, `product`, `average`, `bitwise_and`,
    `bitwise_or`, `bitwise_xor` and `generic`.

    On floats, `max` and `min` propagate NaN. On signless integers they are
    signed, and on `ui` types unsigned. Integer sums and products wrap. `generic`
    stands for a combiner that the IR does not name, and cannot run.
  }];
}

def Mesh_AxesArrayAttr : AttrDef<Mesh_Dialect, "AxesArray"> {
  let mnemonic = "axisarray";
  let summary = "a list of mesh axes for each dimension";
  let description = [{
    The axes that split each dimension of a tensor, major axis first, such as
    `[[0, 1], [], [2]]`. Dimensions left out at the end are whole.
  }];
  let parameters = (ins ArrayRefParameter<"::mlir::DenseI16ArrayAttr">:$axes);
  let hasCustomAssemblyFormat = 1;
}

def Mesh_FactorsAttr : TypedArrayAttrBase<
    TypedArrayAttrBase<DenseI64ArrayAttr, "factors, each a size and then its axes">,
    "factors for each dimension">;

// `fields` holds the attributes of the equivalent `mesh.sharding`, by name.
class Mesh_ShardingFieldsAttr<string name, string keyword>
    : AttrDef<Mesh_Dialect, name> {
  let mnemonic = keyword;
  let parameters = (ins "::mlir::DictionaryAttr":$fields);
  let hasCustomAssemblyFormat = 1;
}

def Mesh_LayoutAttr : Mesh_ShardingFieldsAttr<"Layout", "layout"> {
  let summary = "the whole shape and the sharding of a tile";
  let description = [{
    Stands as `mesh.layout` on an argument or result of a partitioned function,
    and tells which tensor the tiles make up. After `split_axes` it may have
    `partial`, `halo_sizes`, `sharded_dims_offsets` and `factors`, in that order,
    which mean what they do in `mesh.sharding`.

    ```mlir
    mesh.mesh @m(shape = 2x4)
    func.func private @f(tensor<4x?xf32>
        {mesh.layout = #mesh.layout<@m, shape = 8x?, split_axes = [[0], []], partial = sum [1]>})
    ```
  }];
}

def Mesh_ShardAttr : Mesh_ShardingFieldsAttr<"Shard", "shard"> {
  let summary = "a sharding, in the older spelling";
  let description = [{
    Stands in `mesh.shard` in place of a `!mesh.sharding` value, or as the
    encoding of a tensor type. `mesh-upgrade` rewrites both.

    ```mlir
    mesh.cluster @m(rank = 2, dim_sizes = [2, 4])
    func.func private @f(tensor<8xf32, #mesh.shard<@m, [[0]], partial = max[1]>>)
    ```
  }];
}

#endif // MESH_TYPES_TD
