// RUN: mesh-opt %s --mesh-to-shard | mesh-opt | FileCheck %s --implicit-check-not=mesh
// RUN: mesh-opt %s --mesh-to-shard --shard-to-mesh | FileCheck %s --check-prefix=BACK --implicit-check-not=grid

// CHECK: shard.grid @m(shape = 2x3)
// BACK: mesh.mesh @m(shape = 2x3)
mesh.cluster @m(shape = 2x3)

// CHECK-LABEL: @annotations(%arg0: tensor<6xf32>, %arg1: !shard.sharding, %arg2: index)
// BACK-LABEL: @annotations(%arg0: tensor<6xf32>, %arg1: !mesh.sharding, %arg2: index)
func.func @annotations(%x: tensor<6xf32>, %given: !mesh.sharding, %i: index) -> tensor<6xf32> {
  %y = arith.negf %x : tensor<6xf32>
  // CHECK: shard.sharding @m split_axes = {{\[\[}}]] : !shard.sharding
  %pending = mesh.sharding @m split_axes = [] partial = sum [1] : !mesh.sharding
  %0 = mesh.shard %y to %pending : tensor<6xf32>
  // CHECK: shard.shard %{{.*}} to %arg1 annotate_for_users
  %1 = mesh.shard %0 to %given annotate_for_users : tensor<6xf32>
  // CHECK: shard.sharding @m split_axes = {{\[\[}}1]] halo_sizes = [1, 2]
  // BACK: mesh.sharding @m split_axes = {{\[\[}}1]] halo_sizes = [1, 2]
  %halo = mesh.sharding @m split_axes = [[1]] halo_sizes = [1, 2] : !mesh.sharding
  // CHECK: shard.grid_shape @m
  // CHECK: %[[AT:.*]]:2 = affine.delinearize_index %arg2
  // CHECK: device = [%[[AT]]#0, %[[AT]]#1]
  %2 = mesh.shard_shape dims = [6] sharding = %halo device = [%i] : index
  return %1 : tensor<6xf32>
}

// CHECK-LABEL: @collectives
// CHECK-SAME: {shard.layout = "<@m, shape = 12, split_axes = {{\[\[}}0]]>", shard.name = "x"}
// BACK-LABEL: @collectives
// BACK-SAME: {mesh.layout = #mesh.layout<@m, shape = 12, split_axes = {{\[\[}}0]]>, mesh.name = "x"}
func.func @collectives(%x: tensor<6xf32> {mesh.layout = #mesh.layout<@m, shape = 12, split_axes = [[0]]>, mesh.name = "x"}, %i: index) {
  // CHECK: shard.reduce %arg0 on @m grid_axes = [1, 0] reduction = max root = [%arg1, 1]
  // BACK: mesh.reduce %arg0 on @m mesh_axes = [1, 0] reduction = max root = [%arg1, 1]
  %0 = mesh.reduce %x on @m mesh_axes = [1, 0] reduction = max root = [%i, 1] : (tensor<6xf32>, index) -> tensor<6xf32>
  // CHECK: shard.shift %arg0 on @m grid_axes = [1] shift_axis = 1 offset = 2 rotate
  %1 = mesh.collective_permute %x on @m mesh_axes = [1] offset = 2 : tensor<6xf32> -> tensor<6xf32>
  return
}
