// RUN: mesh-opt %s --canonicalize | FileCheck %s

mesh.mesh @m(shape = 1x3x?)
!T = tensor<6xf32>

// CHECK-LABEL: @groups_of_one_device
// CHECK-NEXT: return %arg0
func.func @groups_of_one_device(%x: !T) -> !T {
  %0 = mesh.all_gather %x on @m mesh_axes = [0] gather_axis = 0 : !T -> !T
  %1 = mesh.all_reduce %0 on @m mesh_axes = [0] reduction = average : !T -> !T
  %2 = mesh.scatter %1 on @m mesh_axes = [0] scatter_axis = 0 root = [0] : (!T) -> !T
  %3 = mesh.all_to_all %2 on @m split_axis = 0 concat_axis = 0 : !T -> !T
  return %3 : !T
}

// CHECK-LABEL: @a_dynamic_result_is_a_cast
// CHECK-NEXT: tensor.cast %arg0 : tensor<6xf32> to tensor<?xf32>
func.func @a_dynamic_result_is_a_cast(%x: !T) -> tensor<?xf32> {
  %0 = mesh.all_slice %x on @m mesh_axes = [0] slice_axis = 0 : !T -> tensor<?xf32>
  return %0 : tensor<?xf32>
}

// CHECK-LABEL: @moves_that_end_where_they_began
// CHECK-NEXT: return %arg0
func.func @moves_that_end_where_they_began(%x: !T) -> !T {
  %0 = mesh.shift %x on @m mesh_axes = [2] shift_axis = 2 offset = 0 : !T -> !T
  %1 = mesh.shift %0 on @m mesh_axes = [1] shift_axis = 1 offset = -6 rotate : !T -> !T
  %2 = mesh.collective_permute %1 on @m mesh_axes = [0, 1] source_axes = [1, 0] offset = 3 : !T -> !T
  return %2 : !T
}

// CHECK-LABEL: @what_only_looks_needless
// CHECK-COUNT-3: mesh.shift
// CHECK-NEXT: mesh.send
// CHECK-NEXT: mesh.recv
// CHECK-NEXT: mesh.all_reduce
func.func @what_only_looks_needless(%x: !T) -> tensor<6xf64> {
  %zeros = mesh.shift %x on @m mesh_axes = [0] shift_axis = 0 offset = 1 : !T -> !T
  %off_the_end = mesh.shift %zeros on @m mesh_axes = [1] shift_axis = 1 offset = 3 : !T -> !T
  %unknown = mesh.shift %off_the_end on @m mesh_axes = [2] shift_axis = 2 offset = 1 rotate : !T -> !T
  %sent = mesh.send %unknown on @m mesh_axes = [0] destination = [0] : (!T) -> !T
  %received = mesh.recv %x on @m mesh_axes = [0] : (!T) -> !T
  %wider = mesh.all_reduce %received on @m mesh_axes = [0] : !T -> tensor<6xf64>
  return %wider : tensor<6xf64>
}

// CHECK-LABEL: @constant_halos_and_offsets
func.func @constant_halos_and_offsets(%x: !T, %n: i64)
    -> (!mesh.sharding, !mesh.sharding, !mesh.sharding, !mesh.sharding, !mesh.sharding, !T) {
  %zero = arith.constant 0 : i64
  %two = arith.constant 2 : i64
  %negative = arith.constant -2 : i64
  // CHECK: partial = max [2] halo_sizes = [%arg1, 2] :
  %0 = mesh.sharding @m split_axes = [[1]] partial = max [2] halo_sizes = [%n, %two] : !mesh.sharding
  // CHECK: sharded_dims_offsets = [0, 2, 2, 6] :
  %1 = mesh.sharding @m split_axes = [[1]] sharded_dims_offsets = [0, %two, 2, 6] : !mesh.sharding
  // CHECK: split_axes = {{\[\[}}1]] : !mesh.sharding
  %2 = mesh.sharding @m split_axes = [[1]] sharded_dims_offsets = [0, %two, 4, 6] : !mesh.sharding
  // CHECK: split_axes = {{\[\[}}2]] : !mesh.sharding
  %3 = mesh.sharding @m split_axes = [[2]] halo_sizes = [0, %zero] : !mesh.sharding
  // CHECK: halo_sizes = [%c-2_i64, 1] :
  %4 = mesh.sharding @m split_axes = [[1]] halo_sizes = [%negative, 1] : !mesh.sharding
  // CHECK: mesh.update_halo %arg0 {{.*}} halo_sizes = [2, %arg1] :
  // CHECK-NOT: mesh.update_halo
  %5 = mesh.update_halo %x on @m split_axes = [[1]] halo_sizes = [%two, %n] : !T
  %6 = mesh.update_halo %5 on @m split_axes = [[1]] halo_sizes = [%zero, 0] : !T
  return %0, %1, %2, %3, %4, %6
      : !mesh.sharding, !mesh.sharding, !mesh.sharding, !mesh.sharding, !mesh.sharding, !T
}

// CHECK-LABEL: @repeated_annotations
// CHECK: %[[A:.*]] = mesh.shard %arg0 to %{{[a-z_0-9]*}} :
// CHECK-NEXT: %[[USERS:.*]] = mesh.shard %arg0 to %{{.*}} annotate_for_users
// CHECK-NEXT: %[[OTHER:.*]] = mesh.shard %arg0
// CHECK-NEXT: return %[[A]], %[[A]], %[[USERS]], %[[OTHER]]
func.func @repeated_annotations(%x: !T) -> (!T, !T, !T, !T) {
  %s = mesh.sharding @m split_axes = [[1]] : !mesh.sharding
  %same = mesh.sharding @m split_axes = [[1]] : !mesh.sharding
  %other = mesh.sharding @m split_axes = [[2]] : !mesh.sharding
  %0 = mesh.shard %x to %s : !T
  %1 = mesh.shard %x to %same : !T
  %2 = mesh.shard %0 to %same : !T
  %3 = mesh.shard %x to %s annotate_for_users : !T
  %4 = mesh.shard %x to %other : !T
  return %1, %2, %3, %4 : !T, !T, !T, !T
}
