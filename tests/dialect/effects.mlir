// RUN: mesh-opt %s --inline --cse --loop-invariant-code-motion --control-flow-sink --canonicalize | FileCheck %s

mesh.mesh @m(shape = 3)
!T = tensor<6xf32>

// CHECK-LABEL: @equal_collectives_merge_and_unused_ones_go
// CHECK-NEXT: %[[R:.*]] = mesh.all_reduce
// CHECK-NEXT: return %[[R]], %[[R]]
func.func @equal_collectives_merge_and_unused_ones_go(%x: !T) -> (!T, !T) {
  %unused = mesh.all_gather %x on @m mesh_axes = [0] gather_axis = 0 : !T -> tensor<18xf32>
  %0 = mesh.all_reduce %x on @m mesh_axes = [0] : !T -> !T
  %1 = mesh.all_reduce %x on @m mesh_axes = [0] : !T -> !T
  return %0, %1 : !T, !T
}

// CHECK-LABEL: @messages_and_halos_in_place_stay
// CHECK-COUNT-2: mesh.send
// CHECK-COUNT-2: mesh.recv
// CHECK-COUNT-2: mesh.update_halo
func.func @messages_and_halos_in_place_stay(%x: !T, %buffer: memref<6xf32>) {
  %0 = mesh.send %x on @m mesh_axes = [0] destination = [1] : (!T) -> !T
  %1 = mesh.send %x on @m mesh_axes = [0] destination = [1] : (!T) -> !T
  %2 = mesh.recv %x on @m mesh_axes = [0] : (!T) -> !T
  %3 = mesh.recv %x on @m mesh_axes = [0] : (!T) -> !T
  %4 = mesh.update_halo %buffer on @m split_axes = [[0]] halo_sizes = [1, 1] : memref<6xf32>
  %5 = mesh.update_halo %buffer on @m split_axes = [[0]] halo_sizes = [1, 1] : memref<6xf32>
  return
}

// CHECK-LABEL: @no_collective_leaves_a_loop
// CHECK: scf.for
// CHECK-NEXT: mesh.all_reduce
func.func @no_collective_leaves_a_loop(%x: !T, %n: index, %step: index) -> !T {
  %sum = scf.for %i = %step to %n step %step iter_args(%acc = %x) -> !T {
    %0 = mesh.all_reduce %x on @m mesh_axes = [0] : !T -> !T
    %1 = arith.addf %acc, %0 : !T
    scf.yield %1 : !T
  }
  return %sum : !T
}

// CHECK-LABEL: @no_collective_enters_a_branch
// CHECK-NEXT: mesh.all_reduce
// CHECK-NEXT: scf.if
func.func @no_collective_enters_a_branch(%x: !T, %is_root: i1) -> !T {
  %0 = mesh.all_reduce %x on @m mesh_axes = [0] : !T -> !T
  %1 = scf.if %is_root -> !T {
    %2 = arith.mulf %0, %0 : !T
    scf.yield %2 : !T
  } else {
    scf.yield %x : !T
  }
  return %1 : !T
}

func.func private @callee(%x: !T) -> !T {
  %0 = mesh.shift %x on @m mesh_axes = [0] shift_axis = 0 offset = 1 : !T -> !T
  return %0 : !T
}

// CHECK-LABEL: @collectives_inline
// CHECK-NEXT: mesh.shift
func.func @collectives_inline(%x: !T) -> !T {
  %0 = call @callee(%x) : (!T) -> !T
  return %0 : !T
}
