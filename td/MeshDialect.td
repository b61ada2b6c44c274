#ifndef MESH_DIALECT_TD
#define MESH_DIALECT_TD

include "mlir/IR/DialectBase.td"

def Mesh_Dialect : Dialect {
  let name = "mesh";
  let cppNamespace = "::mlir_mesh";
  let summary = "Meshes of devices, tensors laid out on them, and communication";
  let description = [{
    A mesh is a grid of devices, numbered row-major. The dialect describes a
    program at two stages. Before partitioning, tensors are whole and
    `mesh.shard` says how each should lie on a mesh. After it, every device runs
    the same program on its own tiles, and collectives move data between them.

    A collective acts separately in each *group*: the devices that differ only
    along its `mesh_axes`. A device's index in its group is row-major over those
    axes in the order listed, so `[1, 0]` differs from `[0, 1]`. A `root`,
    `source` or `destination` has one coordinate for each of them, a constant or
    an `index` value.

    A collective counts as a read. So `cse` may merge two and dead-code removal
    may drop one, but nothing moves one into or out of control flow. `mesh.send`
    and `mesh.recv` also write, and are never merged or dropped.
  }];

  let useDefaultAttributePrinterParser = 1;
  let useDefaultTypePrinterParser = 1;
  let hasOperationAttrVerify = 1;
  let hasRegionArgAttrVerify = 1;
  let hasRegionResultAttrVerify = 1;
  let hasCanonicalizer = 1;

  let extraClassDeclaration = [{
    ThreadPool pool;
    SignatureSet verified;
    /// Whether a `#mesh.shard` was ever made in this context.
    std::atomic<bool> hasShardAttr{false};
  }];
}

#endif // MESH_DIALECT_TD
