// Linear(1024, 4096), GELU, Linear(4096, 1024), on 512 rows.
// Exported by mlir_mesh.from_torch, with torch-mlir 20261001.
#map = affine_map<(d0, d1) -> (d0, d1)>
#map1 = affine_map<(d0, d1) -> (d1)>
module {
  func.func @main(%arg0: tensor<512x1024xf32> {mesh.name = "x"}, %arg1: tensor<4096x1024xf32> {mesh.name = "fc1.weight"}, %arg2: tensor<4096xf32> {mesh.name = "fc1.bias"}, %arg3: tensor<1024x4096xf32> {mesh.name = "fc2.weight"}, %arg4: tensor<1024xf32> {mesh.name = "fc2.bias"}) -> tensor<512x1024xf32> {
    %cst = arith.constant 0.000000e+00 : f32
    %cst_0 = arith.constant 1.000000e+00 : f32
    %cst_1 = arith.constant 5.000000e-01 : f32
    %cst_2 = arith.constant 1.41421354 : f32
    %0 = tensor.empty() : tensor<1024x4096xf32>
    %transposed = linalg.transpose ins(%arg1 : tensor<4096x1024xf32>) outs(%0 : tensor<1024x4096xf32>) permutation = [1, 0] 
    %1 = tensor.empty() : tensor<512x4096xf32>
    %2 = linalg.fill ins(%cst : f32) outs(%1 : tensor<512x4096xf32>) -> tensor<512x4096xf32>
    %3 = linalg.matmul ins(%arg0, %transposed : tensor<512x1024xf32>, tensor<1024x4096xf32>) outs(%2 : tensor<512x4096xf32>) -> tensor<512x4096xf32>
    %4 = linalg.generic {indexing_maps = [#map, #map1, #map], iterator_types = ["parallel", "parallel"]} ins(%3, %arg2 : tensor<512x4096xf32>, tensor<4096xf32>) outs(%1 : tensor<512x4096xf32>) {
    ^bb0(%in: f32, %in_4: f32, %out: f32):
      %11 = arith.addf %in, %in_4 : f32
      linalg.yield %11 : f32
    } -> tensor<512x4096xf32>
    %5 = linalg.generic {indexing_maps = [#map, #map], iterator_types = ["parallel", "parallel"]} ins(%4 : tensor<512x4096xf32>) outs(%1 : tensor<512x4096xf32>) {
    ^bb0(%in: f32, %out: f32):
      %11 = arith.divf %in, %cst_2 : f32
      %12 = math.erf %11 : f32
      %13 = arith.addf %12, %cst_0 : f32
      %14 = arith.mulf %13, %cst_1 : f32
      %15 = arith.mulf %in, %14 : f32
      linalg.yield %15 : f32
    } -> tensor<512x4096xf32>
    %6 = tensor.empty() : tensor<4096x1024xf32>
    %transposed_3 = linalg.transpose ins(%arg3 : tensor<1024x4096xf32>) outs(%6 : tensor<4096x1024xf32>) permutation = [1, 0] 
    %7 = tensor.empty() : tensor<512x1024xf32>
    %8 = linalg.fill ins(%cst : f32) outs(%7 : tensor<512x1024xf32>) -> tensor<512x1024xf32>
    %9 = linalg.matmul ins(%5, %transposed_3 : tensor<512x4096xf32>, tensor<4096x1024xf32>) outs(%8 : tensor<512x1024xf32>) -> tensor<512x1024xf32>
    %10 = linalg.generic {indexing_maps = [#map, #map1, #map], iterator_types = ["parallel", "parallel"]} ins(%9, %arg4 : tensor<512x1024xf32>, tensor<1024xf32>) outs(%7 : tensor<512x1024xf32>) {
    ^bb0(%in: f32, %in_4: f32, %out: f32):
      %11 = arith.addf %in, %in_4 : f32
      linalg.yield %11 : f32
    } -> tensor<512x1024xf32>
    return %10 : tensor<512x1024xf32>
  }
}
