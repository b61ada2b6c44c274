// RUN: mesh-opt %s --mesh-upgrade | FileCheck %s --implicit-check-not=cluster --implicit-check-not=#mesh.shard
// RUN: mesh-opt %s --pass-pipeline="builtin.module(func.func(mesh-upgrade))" | FileCheck %s

// CHECK: mesh.mesh @a(shape = ?x4x?) {sym_visibility = "private"}
mesh.cluster @a(rank = 3, dim_sizes = [0, 4]) {sym_visibility = "private"}
// CHECK: mesh.mesh @b(shape = 2x?)
mesh.cluster @b(rank = 2, dim_sizes = 2x?)
// CHECK: mesh.mesh @c(shape = 3x2)
mesh.cluster @c(shape = 3x2)

// CHECK-LABEL: @respelled
func.func @respelled(%x: tensor<6xf32>, %device: index) -> (tensor<6xf32>, index, index, index) {
  // CHECK: mesh.mesh_shape @a axes = [1] : index
  %0 = mesh.cluster_shape @a axes = [1] : index
  // CHECK: mesh.process_multi_index on @b : index, index
  %1:2 = mesh.process_index on @b : index, index
  // CHECK: %[[S:.*]] = mesh.sharding @c split_axes = {{\[\[}}0]] partial = max [1] :
  // CHECK: mesh.shard %arg0 to %[[S]] annotate_for_users
  %2 = mesh.shard %x to <@c, [[0]], partial = max[1]> annotate_for_users : tensor<6xf32>
  // CHECK: reduction = min :
  %3 = mesh.all_reduce %2 on @c reduction = <min> : tensor<6xf32> -> tensor<6xf32>
  %s = mesh.sharding @c split_axes = [[0]] : !mesh.sharding
  // CHECK: mesh.shard_shape dims = [6, 0] sharding = %{{.*}} device = [%arg1]
  %4:2 = mesh.shard_shape 6x? %s %device : index, index
  return %3, %0, %1#1, %4#0 : tensor<6xf32>, index, index, index
}

!rows = tensor<6xf32, #mesh.shard<@c, [[0]]>>
func.func private @external(!rows) -> !rows

// CHECK-LABEL: @encodings_become_annotations(%arg0: tensor<6xf32>) -> tensor<6xf32>
func.func @encodings_become_annotations(%x: !rows) -> !rows {
  // CHECK: %[[S:.*]] = mesh.sharding @c split_axes = {{\[\[}}0]] :
  // CHECK: %[[X:.*]] = mesh.shard %arg0 to %[[S]] :
  // CHECK: %[[ONES:.*]] = arith.constant dense<1.{{.*}}> : tensor<6xf32>
  // CHECK: %[[Y:.*]] = mesh.shard %[[ONES]]
  %ones = arith.constant dense<1.0> : !rows
  // CHECK: %[[SUM:.*]] = arith.addf %[[X]], %[[Y]]
  // CHECK: mesh.shard %[[SUM]]
  %sum = arith.addf %x, %ones : !rows
  // CHECK: %[[CALL:.*]] = call @external
  // CHECK: %[[RESULT:.*]] = mesh.shard %[[CALL]]
  // CHECK: return %[[RESULT]]
  %result = call @external(%sum) : (!rows) -> !rows
  return %result : !rows
}
