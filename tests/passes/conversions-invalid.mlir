// RUN: mesh-opt %s --mesh-to-shard --split-input-file --verify-diagnostics

mesh.mesh @m(shape = 2x2)
func.func @permute(%x: tensor<4xf32>) -> tensor<4xf32> {
  // expected-error@+1 {{no mesh.collective_permute over several axes; partition with portable=True}}
  %0 = mesh.collective_permute %x on @m mesh_axes = [0, 1] source_axes = [1, 0] : tensor<4xf32> -> tensor<4xf32>
  return %0 : tensor<4xf32>
}

// -----

mesh.mesh @m(shape = 2x2)
func.func @factors() {
  // expected-error@+1 {{the shard dialect has no factors}}
  %s = mesh.sharding @m split_axes = [[0, 1]] factors = [[2[0], 4[1]]] : !mesh.sharding
  return
}

// -----

mesh.mesh @m(shape = 2x2)
func.func @partial_argument(%x: tensor<4xf32>) {
  // expected-error@+1 {{the shard dialect has no partial arguments or results}}
  %s = mesh.sharding @m split_axes = [[]] partial = sum [0] : !mesh.sharding
  %0 = mesh.shard %x to %s : tensor<4xf32>
  return
}

// -----

mesh.mesh @m(shape = 2x2)
func.func @unknown_size(%device: index) -> index {
  %s = mesh.sharding @m split_axes = [[0]] : !mesh.sharding
  // expected-error@+1 {{the size of dimension 0 is used but not given}}
  %0 = mesh.shard_shape ? %s %device : index
  return %0 : index
}
