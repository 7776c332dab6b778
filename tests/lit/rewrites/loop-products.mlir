// RUN: lazyhlo-opt %s --split-input-file -p 'optimize{only=loop-products,loops,movement,broadcasts,folding}' | filecheck %s

// CHECK-LABEL: @batch_loop_products(
// CHECK: lazy.dot_general
// CHECK: lazy.while
// CHECK-NOT: lazy.dot_general
// CHECK: lazy.return
// CHECK: lazy.return
// CHECK-COUNT-2: lazy.dot_general
lazy.graph @batch_loop_products(%arg0: tensor<5x3x7xf32>, %arg1: tensor<5x3x7xf32>, %arg2: tensor<5x4x3x7xf32>, %arg3: tensor<7x7xf32>) {
  %0 = lazy.slice %arg0 {start_indices = [0, 0, 0], limit_indices = [1, 3, 7], strides = [1, 1, 1]}
  %1 = lazy.reshape %0 {shape = [3, 7]}
  %2 = lazy.constant dense<0.0> : tensor<f32>
  %3 = lazy.broadcast_in_dim %2 {shape = [5, 3, 7]}
  %4 = lazy.constant dense<0> : tensor<i32>
  %5, %6, %7, %8, %9, %10, %11, %12 = lazy.while %arg0, %arg1, %arg2, %arg3, %4, %1, %arg3, %3 cond(%arg4: tensor<5x3x7xf32>, %arg5: tensor<5x3x7xf32>, %arg6: tensor<5x4x3x7xf32>, %arg7: tensor<7x7xf32>, %arg8: tensor<i32>, %arg9: tensor<3x7xf32>, %arg10: tensor<7x7xf32>, %arg11: tensor<5x3x7xf32>) {
    %13 = lazy.constant dense<5> : tensor<i32>
    %14 = lazy.compare %arg8, %13 {comparison_direction = LT, compare_type = SIGNED}
    lazy.return %14
  } body(%arg12: tensor<5x3x7xf32>, %arg13: tensor<5x3x7xf32>, %arg14: tensor<5x4x3x7xf32>, %arg15: tensor<7x7xf32>, %arg16: tensor<i32>, %arg17: tensor<3x7xf32>, %arg18: tensor<7x7xf32>, %arg19: tensor<5x3x7xf32>) {
    %15 = lazy.constant dense<5> : tensor<i32>
    %16 = lazy.subtract %15, %arg16
    %17 = lazy.constant dense<1> : tensor<i32>
    %18 = lazy.subtract %16, %17
    %19 = lazy.constant dense<0> : tensor<i32>
    %20 = lazy.dynamic_slice %arg12, %18, %19, %19 {slice_sizes = [1, 3, 7]}
    %21 = lazy.reshape %20 {shape = [3, 7]}
    %22 = lazy.dynamic_slice %arg13, %18, %19, %19 {slice_sizes = [1, 3, 7]}
    %23 = lazy.reshape %22 {shape = [3, 7]}
    %24 = lazy.dynamic_slice %arg14, %18, %19, %19, %19 {slice_sizes = [1, 4, 3, 7]}
    %25 = lazy.reshape %24 {shape = [4, 3, 7]}
    %26 = lazy.dot_general %21, %arg15 {lhs_contracting_dimensions = [1], rhs_contracting_dimensions = [0]}
    %27 = lazy.maximum %arg17, %26
    %28 = lazy.constant dense<0xFF800000> : tensor<f32>
    %29 = lazy.reduce %25, %28 {dimensions = [0]} body(%arg20: tensor<f32>, %arg21: tensor<f32>) {
      %30 = lazy.maximum %arg20, %arg21
      lazy.return %30
    }
    %31 = lazy.add %27, %29
    %32 = lazy.dot_general %31, %23 {lhs_contracting_dimensions = [0], rhs_contracting_dimensions = [0]}
    %33 = lazy.add %arg18, %32
    %34 = lazy.dot_general %31, %arg15 {lhs_contracting_dimensions = [1], rhs_contracting_dimensions = [0]}
    %35 = lazy.broadcast_in_dim %34 {shape = [1, 3, 7], broadcast_dimensions = [1, 2]}
    %36 = lazy.dynamic_update_slice %arg19, %35, %18, %19, %19
    %37 = lazy.add %arg16, %17
    lazy.return %arg12, %arg13, %arg14, %arg15, %37, %31, %33, %36
  }
  lazy.return %10, %11, %12
}
