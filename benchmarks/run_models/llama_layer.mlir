// Transformers' LlamaDecoderLayer: hidden 1024, 16 heads, 8 kv heads, 2 sequences of 256.
// Exported by mlir_mesh.from_torch, with torch-mlir 20261001.
#map = affine_map<(d0, d1, d2) -> (d0, d1, d2)>
#map1 = affine_map<(d0, d1, d2) -> (d0, d1, 0)>
#map2 = affine_map<(d0, d1, d2) -> (d2)>
#map3 = affine_map<(d0, d1, d2, d3) -> (d0, d1, d2, d3)>
#map4 = affine_map<(d0, d1, d2, d3) -> (0, 0, d2, d3)>
#map5 = affine_map<(d0, d1, d2, d3, d4) -> (d0, d1, d3, d4)>
#map6 = affine_map<(d0, d1, d2, d3, d4) -> (d0, d1, d2, d3, d4)>
#map7 = affine_map<(d0, d1, d2, d3) -> (d0, d1, d2)>
#map8 = affine_map<(d0, d1, d2, d3) -> (d0, d1, d2, 0)>
module {
  func.func @main(%arg0: tensor<2x256x1024xf32> {mesh.name = "x"}, %arg1: tensor<1x1x256x256xf32> {mesh.name = "mask"}, %arg2: tensor<1x256x64xf32> {mesh.name = "cos"}, %arg3: tensor<1x256x64xf32> {mesh.name = "sin"}, %arg4: tensor<1024x1024xf32> {mesh.name = "self_attn.q_proj.weight"}, %arg5: tensor<512x1024xf32> {mesh.name = "self_attn.k_proj.weight"}, %arg6: tensor<512x1024xf32> {mesh.name = "self_attn.v_proj.weight"}, %arg7: tensor<1024x1024xf32> {mesh.name = "self_attn.o_proj.weight"}, %arg8: tensor<2816x1024xf32> {mesh.name = "mlp.gate_proj.weight"}, %arg9: tensor<2816x1024xf32> {mesh.name = "mlp.up_proj.weight"}, %arg10: tensor<1024x2816xf32> {mesh.name = "mlp.down_proj.weight"}, %arg11: tensor<1024xf32> {mesh.name = "input_layernorm.weight"}, %arg12: tensor<1024xf32> {mesh.name = "post_attention_layernorm.weight"}) -> tensor<2x256x1024xf32> {
    %c2_i64 = arith.constant 2 : i64
    %c0_i64 = arith.constant 0 : i64
    %cst = arith.constant 0.000000e+00 : f32
    %cst_0 = arith.constant 0xFF800000 : f32
    %cst_1 = arith.constant 1.000000e+00 : f32
    %cst_2 = arith.constant 9.9999999999999995E-7 : f64
    %cst_3 = arith.constant 1.024000e+03 : f32
    %cst_4 = arith.constant 1.250000e-01 : f32
    %0 = tensor.empty() : tensor<2x256x1024xf32>
    %1 = linalg.generic {indexing_maps = [#map, #map], iterator_types = ["parallel", "parallel", "parallel"]} ins(%arg0 : tensor<2x256x1024xf32>) outs(%0 : tensor<2x256x1024xf32>) {
    ^bb0(%in: f32, %out: f32):
      %77 = math.fpowi %in, %c2_i64 : f32, i64
      linalg.yield %77 : f32
    } -> tensor<2x256x1024xf32>
    %2 = tensor.empty() : tensor<2x256x1xf32>
    %3 = linalg.fill ins(%cst : f32) outs(%2 : tensor<2x256x1xf32>) -> tensor<2x256x1xf32>
    %4 = linalg.generic {indexing_maps = [#map, #map1], iterator_types = ["parallel", "parallel", "reduction"]} ins(%1 : tensor<2x256x1024xf32>) outs(%3 : tensor<2x256x1xf32>) {
    ^bb0(%in: f32, %out: f32):
      %77 = arith.addf %in, %out : f32
      linalg.yield %77 : f32
    } -> tensor<2x256x1xf32>
    %5 = linalg.generic {indexing_maps = [#map, #map], iterator_types = ["parallel", "parallel", "parallel"]} ins(%4 : tensor<2x256x1xf32>) outs(%2 : tensor<2x256x1xf32>) {
    ^bb0(%in: f32, %out: f32):
      %77 = arith.divf %in, %cst_3 : f32
      linalg.yield %77 : f32
    } -> tensor<2x256x1xf32>
    %6 = linalg.generic {indexing_maps = [#map, #map], iterator_types = ["parallel", "parallel", "parallel"]} ins(%5 : tensor<2x256x1xf32>) outs(%2 : tensor<2x256x1xf32>) {
    ^bb0(%in: f32, %out: f32):
      %77 = arith.truncf %cst_2 : f64 to f32
      %78 = arith.addf %in, %77 : f32
      linalg.yield %78 : f32
    } -> tensor<2x256x1xf32>
    %7 = linalg.generic {indexing_maps = [#map, #map], iterator_types = ["parallel", "parallel", "parallel"]} ins(%6 : tensor<2x256x1xf32>) outs(%2 : tensor<2x256x1xf32>) {
    ^bb0(%in: f32, %out: f32):
      %77 = math.rsqrt %in : f32
      linalg.yield %77 : f32
    } -> tensor<2x256x1xf32>
    %8 = linalg.generic {indexing_maps = [#map, #map1, #map], iterator_types = ["parallel", "parallel", "parallel"]} ins(%arg0, %7 : tensor<2x256x1024xf32>, tensor<2x256x1xf32>) outs(%0 : tensor<2x256x1024xf32>) {
    ^bb0(%in: f32, %in_39: f32, %out: f32):
      %77 = arith.mulf %in, %in_39 : f32
      linalg.yield %77 : f32
    } -> tensor<2x256x1024xf32>
    %9 = linalg.generic {indexing_maps = [#map2, #map, #map], iterator_types = ["parallel", "parallel", "parallel"]} ins(%arg11, %8 : tensor<1024xf32>, tensor<2x256x1024xf32>) outs(%0 : tensor<2x256x1024xf32>) {
    ^bb0(%in: f32, %in_39: f32, %out: f32):
      %77 = arith.mulf %in, %in_39 : f32
      linalg.yield %77 : f32
    } -> tensor<2x256x1024xf32>
    %10 = tensor.empty() : tensor<1024x1024xf32>
    %transposed = linalg.transpose ins(%arg4 : tensor<1024x1024xf32>) outs(%10 : tensor<1024x1024xf32>) permutation = [1, 0] 
    %collapsed = tensor.collapse_shape %9 [[0, 1], [2]] : tensor<2x256x1024xf32> into tensor<512x1024xf32>
    %11 = tensor.empty() : tensor<512x1024xf32>
    %12 = linalg.fill ins(%cst : f32) outs(%11 : tensor<512x1024xf32>) -> tensor<512x1024xf32>
    %13 = linalg.matmul ins(%collapsed, %transposed : tensor<512x1024xf32>, tensor<1024x1024xf32>) outs(%12 : tensor<512x1024xf32>) -> tensor<512x1024xf32>
    %expanded = tensor.expand_shape %13 [[0, 1], [2, 3]] output_shape [2, 256, 16, 64] : tensor<512x1024xf32> into tensor<2x256x16x64xf32>
    %14 = tensor.empty() : tensor<2x16x256x64xf32>
    %transposed_5 = linalg.transpose ins(%expanded : tensor<2x256x16x64xf32>) outs(%14 : tensor<2x16x256x64xf32>) permutation = [0, 2, 1, 3] 
    %15 = tensor.empty() : tensor<1024x512xf32>
    %transposed_6 = linalg.transpose ins(%arg5 : tensor<512x1024xf32>) outs(%15 : tensor<1024x512xf32>) permutation = [1, 0] 
    %16 = tensor.empty() : tensor<512x512xf32>
    %17 = linalg.fill ins(%cst : f32) outs(%16 : tensor<512x512xf32>) -> tensor<512x512xf32>
    %18 = linalg.matmul ins(%collapsed, %transposed_6 : tensor<512x1024xf32>, tensor<1024x512xf32>) outs(%17 : tensor<512x512xf32>) -> tensor<512x512xf32>
    %expanded_7 = tensor.expand_shape %18 [[0, 1], [2, 3]] output_shape [2, 256, 8, 64] : tensor<512x512xf32> into tensor<2x256x8x64xf32>
    %19 = tensor.empty() : tensor<2x8x256x64xf32>
    %transposed_8 = linalg.transpose ins(%expanded_7 : tensor<2x256x8x64xf32>) outs(%19 : tensor<2x8x256x64xf32>) permutation = [0, 2, 1, 3] 
    %transposed_9 = linalg.transpose ins(%arg6 : tensor<512x1024xf32>) outs(%15 : tensor<1024x512xf32>) permutation = [1, 0] 
    %20 = linalg.matmul ins(%collapsed, %transposed_9 : tensor<512x1024xf32>, tensor<1024x512xf32>) outs(%17 : tensor<512x512xf32>) -> tensor<512x512xf32>
    %expanded_10 = tensor.expand_shape %20 [[0, 1], [2, 3]] output_shape [2, 256, 8, 64] : tensor<512x512xf32> into tensor<2x256x8x64xf32>
    %transposed_11 = linalg.transpose ins(%expanded_10 : tensor<2x256x8x64xf32>) outs(%19 : tensor<2x8x256x64xf32>) permutation = [0, 2, 1, 3] 
    %expanded_12 = tensor.expand_shape %arg2 [[0], [1, 2], [3]] output_shape [1, 1, 256, 64] : tensor<1x256x64xf32> into tensor<1x1x256x64xf32>
    %expanded_13 = tensor.expand_shape %arg3 [[0], [1, 2], [3]] output_shape [1, 1, 256, 64] : tensor<1x256x64xf32> into tensor<1x1x256x64xf32>
    %21 = linalg.generic {indexing_maps = [#map3, #map4, #map3], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%transposed_5, %expanded_12 : tensor<2x16x256x64xf32>, tensor<1x1x256x64xf32>) outs(%14 : tensor<2x16x256x64xf32>) {
    ^bb0(%in: f32, %in_39: f32, %out: f32):
      %77 = arith.mulf %in, %in_39 : f32
      linalg.yield %77 : f32
    } -> tensor<2x16x256x64xf32>
    %extracted_slice = tensor.extract_slice %transposed_5[0, 0, 0, 0] [2, 16, 256, 32] [1, 1, 1, 1] : tensor<2x16x256x64xf32> to tensor<2x16x256x32xf32>
    %extracted_slice_14 = tensor.extract_slice %transposed_5[0, 0, 0, 32] [2, 16, 256, 32] [1, 1, 1, 1] : tensor<2x16x256x64xf32> to tensor<2x16x256x32xf32>
    %22 = tensor.empty() : tensor<2x16x256x32xf32>
    %23 = linalg.generic {indexing_maps = [#map3, #map3], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%extracted_slice_14 : tensor<2x16x256x32xf32>) outs(%22 : tensor<2x16x256x32xf32>) {
    ^bb0(%in: f32, %out: f32):
      %77 = arith.negf %in : f32
      linalg.yield %77 : f32
    } -> tensor<2x16x256x32xf32>
    %concat = tensor.concat dim(3) %23, %extracted_slice : (tensor<2x16x256x32xf32>, tensor<2x16x256x32xf32>) -> tensor<2x16x256x64xf32>
    %24 = linalg.generic {indexing_maps = [#map3, #map4, #map3], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%concat, %expanded_13 : tensor<2x16x256x64xf32>, tensor<1x1x256x64xf32>) outs(%14 : tensor<2x16x256x64xf32>) {
    ^bb0(%in: f32, %in_39: f32, %out: f32):
      %77 = arith.mulf %in, %in_39 : f32
      linalg.yield %77 : f32
    } -> tensor<2x16x256x64xf32>
    %25 = linalg.generic {indexing_maps = [#map3, #map3, #map3], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%21, %24 : tensor<2x16x256x64xf32>, tensor<2x16x256x64xf32>) outs(%14 : tensor<2x16x256x64xf32>) {
    ^bb0(%in: f32, %in_39: f32, %out: f32):
      %77 = arith.addf %in, %in_39 : f32
      linalg.yield %77 : f32
    } -> tensor<2x16x256x64xf32>
    %26 = linalg.generic {indexing_maps = [#map3, #map4, #map3], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%transposed_8, %expanded_12 : tensor<2x8x256x64xf32>, tensor<1x1x256x64xf32>) outs(%19 : tensor<2x8x256x64xf32>) {
    ^bb0(%in: f32, %in_39: f32, %out: f32):
      %77 = arith.mulf %in, %in_39 : f32
      linalg.yield %77 : f32
    } -> tensor<2x8x256x64xf32>
    %extracted_slice_15 = tensor.extract_slice %transposed_8[0, 0, 0, 0] [2, 8, 256, 32] [1, 1, 1, 1] : tensor<2x8x256x64xf32> to tensor<2x8x256x32xf32>
    %extracted_slice_16 = tensor.extract_slice %transposed_8[0, 0, 0, 32] [2, 8, 256, 32] [1, 1, 1, 1] : tensor<2x8x256x64xf32> to tensor<2x8x256x32xf32>
    %27 = tensor.empty() : tensor<2x8x256x32xf32>
    %28 = linalg.generic {indexing_maps = [#map3, #map3], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%extracted_slice_16 : tensor<2x8x256x32xf32>) outs(%27 : tensor<2x8x256x32xf32>) {
    ^bb0(%in: f32, %out: f32):
      %77 = arith.negf %in : f32
      linalg.yield %77 : f32
    } -> tensor<2x8x256x32xf32>
    %concat_17 = tensor.concat dim(3) %28, %extracted_slice_15 : (tensor<2x8x256x32xf32>, tensor<2x8x256x32xf32>) -> tensor<2x8x256x64xf32>
    %29 = linalg.generic {indexing_maps = [#map3, #map4, #map3], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%concat_17, %expanded_13 : tensor<2x8x256x64xf32>, tensor<1x1x256x64xf32>) outs(%19 : tensor<2x8x256x64xf32>) {
    ^bb0(%in: f32, %in_39: f32, %out: f32):
      %77 = arith.mulf %in, %in_39 : f32
      linalg.yield %77 : f32
    } -> tensor<2x8x256x64xf32>
    %30 = linalg.generic {indexing_maps = [#map3, #map3, #map3], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%26, %29 : tensor<2x8x256x64xf32>, tensor<2x8x256x64xf32>) outs(%19 : tensor<2x8x256x64xf32>) {
    ^bb0(%in: f32, %in_39: f32, %out: f32):
      %77 = arith.addf %in, %in_39 : f32
      linalg.yield %77 : f32
    } -> tensor<2x8x256x64xf32>
    %31 = tensor.empty() : tensor<2x8x2x256x64xf32>
    %32 = linalg.generic {indexing_maps = [#map5, #map6], iterator_types = ["parallel", "parallel", "parallel", "parallel", "parallel"]} ins(%30 : tensor<2x8x256x64xf32>) outs(%31 : tensor<2x8x2x256x64xf32>) {
    ^bb0(%in: f32, %out: f32):
      linalg.yield %in : f32
    } -> tensor<2x8x2x256x64xf32>
    %collapsed_18 = tensor.collapse_shape %32 [[0], [1, 2], [3], [4]] : tensor<2x8x2x256x64xf32> into tensor<2x16x256x64xf32>
    %33 = linalg.generic {indexing_maps = [#map5, #map6], iterator_types = ["parallel", "parallel", "parallel", "parallel", "parallel"]} ins(%transposed_11 : tensor<2x8x256x64xf32>) outs(%31 : tensor<2x8x2x256x64xf32>) {
    ^bb0(%in: f32, %out: f32):
      linalg.yield %in : f32
    } -> tensor<2x8x2x256x64xf32>
    %34 = tensor.empty() : tensor<2x16x64x256xf32>
    %transposed_19 = linalg.transpose ins(%collapsed_18 : tensor<2x16x256x64xf32>) outs(%34 : tensor<2x16x64x256xf32>) permutation = [0, 1, 3, 2] 
    %collapsed_20 = tensor.collapse_shape %25 [[0, 1], [2], [3]] : tensor<2x16x256x64xf32> into tensor<32x256x64xf32>
    %collapsed_21 = tensor.collapse_shape %transposed_19 [[0, 1], [2], [3]] : tensor<2x16x64x256xf32> into tensor<32x64x256xf32>
    %35 = tensor.empty() : tensor<32x256x256xf32>
    %36 = linalg.fill ins(%cst : f32) outs(%35 : tensor<32x256x256xf32>) -> tensor<32x256x256xf32>
    %37 = linalg.batch_matmul ins(%collapsed_20, %collapsed_21 : tensor<32x256x64xf32>, tensor<32x64x256xf32>) outs(%36 : tensor<32x256x256xf32>) -> tensor<32x256x256xf32>
    %expanded_22 = tensor.expand_shape %37 [[0, 1], [2], [3]] output_shape [2, 16, 256, 256] : tensor<32x256x256xf32> into tensor<2x16x256x256xf32>
    %38 = tensor.empty() : tensor<2x16x256x256xf32>
    %39 = linalg.generic {indexing_maps = [#map3, #map3], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%expanded_22 : tensor<2x16x256x256xf32>) outs(%38 : tensor<2x16x256x256xf32>) {
    ^bb0(%in: f32, %out: f32):
      %77 = arith.mulf %in, %cst_4 : f32
      linalg.yield %77 : f32
    } -> tensor<2x16x256x256xf32>
    %40 = linalg.generic {indexing_maps = [#map3, #map4, #map3], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%39, %arg1 : tensor<2x16x256x256xf32>, tensor<1x1x256x256xf32>) outs(%38 : tensor<2x16x256x256xf32>) {
    ^bb0(%in: f32, %in_39: f32, %out: f32):
      %77 = arith.addf %in, %in_39 : f32
      linalg.yield %77 : f32
    } -> tensor<2x16x256x256xf32>
    %41 = tensor.empty() : tensor<2x16x256xi64>
    %42 = linalg.fill ins(%c0_i64 : i64) outs(%41 : tensor<2x16x256xi64>) -> tensor<2x16x256xi64>
    %43 = tensor.empty() : tensor<2x16x256xf32>
    %44 = linalg.fill ins(%cst_0 : f32) outs(%43 : tensor<2x16x256xf32>) -> tensor<2x16x256xf32>
    %45:2 = linalg.generic {indexing_maps = [#map3, #map7, #map7], iterator_types = ["parallel", "parallel", "parallel", "reduction"]} ins(%40 : tensor<2x16x256x256xf32>) outs(%44, %42 : tensor<2x16x256xf32>, tensor<2x16x256xi64>) {
    ^bb0(%in: f32, %out: f32, %out_39: i64):
      %77 = linalg.index 3 : index
      %78 = arith.index_cast %77 : index to i64
      %79 = arith.maximumf %in, %out : f32
      %80 = arith.cmpf ogt, %in, %out : f32
      %81 = arith.select %80, %78, %out_39 : i64
      linalg.yield %79, %81 : f32, i64
    } -> (tensor<2x16x256xf32>, tensor<2x16x256xi64>)
    %expanded_23 = tensor.expand_shape %45#0 [[0], [1], [2, 3]] output_shape [2, 16, 256, 1] : tensor<2x16x256xf32> into tensor<2x16x256x1xf32>
    %46 = linalg.generic {indexing_maps = [#map3, #map8, #map3], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%40, %expanded_23 : tensor<2x16x256x256xf32>, tensor<2x16x256x1xf32>) outs(%38 : tensor<2x16x256x256xf32>) {
    ^bb0(%in: f32, %in_39: f32, %out: f32):
      %77 = arith.subf %in, %in_39 : f32
      linalg.yield %77 : f32
    } -> tensor<2x16x256x256xf32>
    %47 = linalg.generic {indexing_maps = [#map3, #map3], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%46 : tensor<2x16x256x256xf32>) outs(%38 : tensor<2x16x256x256xf32>) {
    ^bb0(%in: f32, %out: f32):
      %77 = math.exp %in : f32
      linalg.yield %77 : f32
    } -> tensor<2x16x256x256xf32>
    %48 = tensor.empty() : tensor<2x16x256x1xf32>
    %49 = linalg.fill ins(%cst : f32) outs(%48 : tensor<2x16x256x1xf32>) -> tensor<2x16x256x1xf32>
    %50 = linalg.generic {indexing_maps = [#map3, #map8], iterator_types = ["parallel", "parallel", "parallel", "reduction"]} ins(%47 : tensor<2x16x256x256xf32>) outs(%49 : tensor<2x16x256x1xf32>) {
    ^bb0(%in: f32, %out: f32):
      %77 = arith.addf %in, %out : f32
      linalg.yield %77 : f32
    } -> tensor<2x16x256x1xf32>
    %51 = linalg.generic {indexing_maps = [#map3, #map8, #map3], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%47, %50 : tensor<2x16x256x256xf32>, tensor<2x16x256x1xf32>) outs(%38 : tensor<2x16x256x256xf32>) {
    ^bb0(%in: f32, %in_39: f32, %out: f32):
      %77 = arith.divf %in, %in_39 : f32
      linalg.yield %77 : f32
    } -> tensor<2x16x256x256xf32>
    %collapsed_24 = tensor.collapse_shape %51 [[0, 1], [2], [3]] : tensor<2x16x256x256xf32> into tensor<32x256x256xf32>
    %collapsed_25 = tensor.collapse_shape %33 [[0, 1, 2], [3], [4]] : tensor<2x8x2x256x64xf32> into tensor<32x256x64xf32>
    %52 = tensor.empty() : tensor<32x256x64xf32>
    %53 = linalg.fill ins(%cst : f32) outs(%52 : tensor<32x256x64xf32>) -> tensor<32x256x64xf32>
    %54 = linalg.batch_matmul ins(%collapsed_24, %collapsed_25 : tensor<32x256x256xf32>, tensor<32x256x64xf32>) outs(%53 : tensor<32x256x64xf32>) -> tensor<32x256x64xf32>
    %expanded_26 = tensor.expand_shape %54 [[0, 1], [2], [3]] output_shape [2, 16, 256, 64] : tensor<32x256x64xf32> into tensor<2x16x256x64xf32>
    %55 = tensor.empty() : tensor<2x256x16x64xf32>
    %transposed_27 = linalg.transpose ins(%expanded_26 : tensor<2x16x256x64xf32>) outs(%55 : tensor<2x256x16x64xf32>) permutation = [0, 2, 1, 3] 
    %transposed_28 = linalg.transpose ins(%arg7 : tensor<1024x1024xf32>) outs(%10 : tensor<1024x1024xf32>) permutation = [1, 0] 
    %collapsed_29 = tensor.collapse_shape %transposed_27 [[0, 1], [2, 3]] : tensor<2x256x16x64xf32> into tensor<512x1024xf32>
    %56 = linalg.matmul ins(%collapsed_29, %transposed_28 : tensor<512x1024xf32>, tensor<1024x1024xf32>) outs(%12 : tensor<512x1024xf32>) -> tensor<512x1024xf32>
    %expanded_30 = tensor.expand_shape %56 [[0, 1], [2]] output_shape [2, 256, 1024] : tensor<512x1024xf32> into tensor<2x256x1024xf32>
    %57 = linalg.generic {indexing_maps = [#map, #map, #map], iterator_types = ["parallel", "parallel", "parallel"]} ins(%arg0, %expanded_30 : tensor<2x256x1024xf32>, tensor<2x256x1024xf32>) outs(%0 : tensor<2x256x1024xf32>) {
    ^bb0(%in: f32, %in_39: f32, %out: f32):
      %77 = arith.addf %in, %in_39 : f32
      linalg.yield %77 : f32
    } -> tensor<2x256x1024xf32>
    %58 = linalg.generic {indexing_maps = [#map, #map], iterator_types = ["parallel", "parallel", "parallel"]} ins(%57 : tensor<2x256x1024xf32>) outs(%0 : tensor<2x256x1024xf32>) {
    ^bb0(%in: f32, %out: f32):
      %77 = math.fpowi %in, %c2_i64 : f32, i64
      linalg.yield %77 : f32
    } -> tensor<2x256x1024xf32>
    %59 = linalg.generic {indexing_maps = [#map, #map1], iterator_types = ["parallel", "parallel", "reduction"]} ins(%58 : tensor<2x256x1024xf32>) outs(%3 : tensor<2x256x1xf32>) {
    ^bb0(%in: f32, %out: f32):
      %77 = arith.addf %in, %out : f32
      linalg.yield %77 : f32
    } -> tensor<2x256x1xf32>
    %60 = linalg.generic {indexing_maps = [#map, #map], iterator_types = ["parallel", "parallel", "parallel"]} ins(%59 : tensor<2x256x1xf32>) outs(%2 : tensor<2x256x1xf32>) {
    ^bb0(%in: f32, %out: f32):
      %77 = arith.divf %in, %cst_3 : f32
      linalg.yield %77 : f32
    } -> tensor<2x256x1xf32>
    %61 = linalg.generic {indexing_maps = [#map, #map], iterator_types = ["parallel", "parallel", "parallel"]} ins(%60 : tensor<2x256x1xf32>) outs(%2 : tensor<2x256x1xf32>) {
    ^bb0(%in: f32, %out: f32):
      %77 = arith.truncf %cst_2 : f64 to f32
      %78 = arith.addf %in, %77 : f32
      linalg.yield %78 : f32
    } -> tensor<2x256x1xf32>
    %62 = linalg.generic {indexing_maps = [#map, #map], iterator_types = ["parallel", "parallel", "parallel"]} ins(%61 : tensor<2x256x1xf32>) outs(%2 : tensor<2x256x1xf32>) {
    ^bb0(%in: f32, %out: f32):
      %77 = math.rsqrt %in : f32
      linalg.yield %77 : f32
    } -> tensor<2x256x1xf32>
    %63 = linalg.generic {indexing_maps = [#map, #map1, #map], iterator_types = ["parallel", "parallel", "parallel"]} ins(%57, %62 : tensor<2x256x1024xf32>, tensor<2x256x1xf32>) outs(%0 : tensor<2x256x1024xf32>) {
    ^bb0(%in: f32, %in_39: f32, %out: f32):
      %77 = arith.mulf %in, %in_39 : f32
      linalg.yield %77 : f32
    } -> tensor<2x256x1024xf32>
    %64 = linalg.generic {indexing_maps = [#map2, #map, #map], iterator_types = ["parallel", "parallel", "parallel"]} ins(%arg12, %63 : tensor<1024xf32>, tensor<2x256x1024xf32>) outs(%0 : tensor<2x256x1024xf32>) {
    ^bb0(%in: f32, %in_39: f32, %out: f32):
      %77 = arith.mulf %in, %in_39 : f32
      linalg.yield %77 : f32
    } -> tensor<2x256x1024xf32>
    %65 = tensor.empty() : tensor<1024x2816xf32>
    %transposed_31 = linalg.transpose ins(%arg8 : tensor<2816x1024xf32>) outs(%65 : tensor<1024x2816xf32>) permutation = [1, 0] 
    %collapsed_32 = tensor.collapse_shape %64 [[0, 1], [2]] : tensor<2x256x1024xf32> into tensor<512x1024xf32>
    %66 = tensor.empty() : tensor<512x2816xf32>
    %67 = linalg.fill ins(%cst : f32) outs(%66 : tensor<512x2816xf32>) -> tensor<512x2816xf32>
    %68 = linalg.matmul ins(%collapsed_32, %transposed_31 : tensor<512x1024xf32>, tensor<1024x2816xf32>) outs(%67 : tensor<512x2816xf32>) -> tensor<512x2816xf32>
    %expanded_33 = tensor.expand_shape %68 [[0, 1], [2]] output_shape [2, 256, 2816] : tensor<512x2816xf32> into tensor<2x256x2816xf32>
    %69 = tensor.empty() : tensor<2x256x2816xf32>
    %70 = linalg.generic {indexing_maps = [#map, #map], iterator_types = ["parallel", "parallel", "parallel"]} ins(%expanded_33 : tensor<2x256x2816xf32>) outs(%69 : tensor<2x256x2816xf32>) {
    ^bb0(%in: f32, %out: f32):
      %77 = arith.negf %in : f32
      %78 = math.exp %77 : f32
      %79 = arith.addf %78, %cst_1 : f32
      %80 = arith.divf %cst_1, %79 : f32
      linalg.yield %80 : f32
    } -> tensor<2x256x2816xf32>
    %71 = linalg.generic {indexing_maps = [#map, #map, #map], iterator_types = ["parallel", "parallel", "parallel"]} ins(%expanded_33, %70 : tensor<2x256x2816xf32>, tensor<2x256x2816xf32>) outs(%69 : tensor<2x256x2816xf32>) {
    ^bb0(%in: f32, %in_39: f32, %out: f32):
      %77 = arith.mulf %in, %in_39 : f32
      linalg.yield %77 : f32
    } -> tensor<2x256x2816xf32>
    %transposed_34 = linalg.transpose ins(%arg9 : tensor<2816x1024xf32>) outs(%65 : tensor<1024x2816xf32>) permutation = [1, 0] 
    %72 = linalg.matmul ins(%collapsed_32, %transposed_34 : tensor<512x1024xf32>, tensor<1024x2816xf32>) outs(%67 : tensor<512x2816xf32>) -> tensor<512x2816xf32>
    %expanded_35 = tensor.expand_shape %72 [[0, 1], [2]] output_shape [2, 256, 2816] : tensor<512x2816xf32> into tensor<2x256x2816xf32>
    %73 = linalg.generic {indexing_maps = [#map, #map, #map], iterator_types = ["parallel", "parallel", "parallel"]} ins(%71, %expanded_35 : tensor<2x256x2816xf32>, tensor<2x256x2816xf32>) outs(%69 : tensor<2x256x2816xf32>) {
    ^bb0(%in: f32, %in_39: f32, %out: f32):
      %77 = arith.mulf %in, %in_39 : f32
      linalg.yield %77 : f32
    } -> tensor<2x256x2816xf32>
    %74 = tensor.empty() : tensor<2816x1024xf32>
    %transposed_36 = linalg.transpose ins(%arg10 : tensor<1024x2816xf32>) outs(%74 : tensor<2816x1024xf32>) permutation = [1, 0] 
    %collapsed_37 = tensor.collapse_shape %73 [[0, 1], [2]] : tensor<2x256x2816xf32> into tensor<512x2816xf32>
    %75 = linalg.matmul ins(%collapsed_37, %transposed_36 : tensor<512x2816xf32>, tensor<2816x1024xf32>) outs(%12 : tensor<512x1024xf32>) -> tensor<512x1024xf32>
    %expanded_38 = tensor.expand_shape %75 [[0, 1], [2]] output_shape [2, 256, 1024] : tensor<512x1024xf32> into tensor<2x256x1024xf32>
    %76 = linalg.generic {indexing_maps = [#map, #map, #map], iterator_types = ["parallel", "parallel", "parallel"]} ins(%57, %expanded_38 : tensor<2x256x1024xf32>, tensor<2x256x1024xf32>) outs(%0 : tensor<2x256x1024xf32>) {
    ^bb0(%in: f32, %in_39: f32, %out: f32):
      %77 = arith.addf %in, %in_39 : f32
      linalg.yield %77 : f32
    } -> tensor<2x256x1024xf32>
    return %76 : tensor<2x256x1024xf32>
  }
}
