// A partitioned program goes through the host's own lowering to MPI.
// RUN: mesh-opt %s --mesh-sharding-propagation --mesh-spmdization --mesh-to-shard --convert-shard-to-mpi | FileCheck %s

mesh.mesh @m(shape = 4)

// CHECK-LABEL: @matmul(%arg0: tensor<8x4xf32>, %arg1: tensor<4x8xf32>)
// CHECK: linalg.matmul
// CHECK: mpi.allreduce({{.*}}MPI_SUM
func.func @matmul(%a: tensor<8x16xf32>, %b: tensor<16x8xf32>) -> tensor<8x8xf32> {
  %columns = mesh.sharding @m split_axes = [[], [0]] : !mesh.sharding
  %rows = mesh.sharding @m split_axes = [[0]] : !mesh.sharding
  %whole = mesh.sharding @m split_axes = [[]] : !mesh.sharding
  %0 = mesh.shard %a to %columns : tensor<8x16xf32>
  %1 = mesh.shard %b to %rows : tensor<16x8xf32>
  %zero = arith.constant dense<0.0> : tensor<8x8xf32>
  %2 = linalg.matmul ins(%0, %1 : tensor<8x16xf32>, tensor<16x8xf32>) outs(%zero : tensor<8x8xf32>) -> tensor<8x8xf32>
  %3 = mesh.shard %2 to %whole annotate_for_users : tensor<8x8xf32>
  return %3 : tensor<8x8xf32>
}
