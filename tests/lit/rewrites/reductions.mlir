// RUN: lazyhlo-opt %s --split-input-file -p 'optimize{only=reductions}' | filecheck %s

// CHECK-LABEL: @reduce_run_by_run(
// CHECK: dimensions = [2, 3]
// CHECK: lazy.materialize
// CHECK: dimensions = [0]
lazy.graph @reduce_run_by_run(%arg0: tensor<3x13x15x17xf32>) {
  %0 = lazy.constant dense<0.0> : tensor<f32>
  %1 = lazy.reduce %arg0, %0 {dimensions = [0, 2, 3]} body(%arg1: tensor<f32>, %arg2: tensor<f32>) {
    %2 = lazy.add %arg1, %arg2
    lazy.return %2
  }
  lazy.return %1
}

// -----

// CHECK-LABEL: @reduce_rows_in_blocks(
// CHECK: lazy.reshape %arg0 {shape = [43, 25, 8]}
// CHECK: dimensions = [1, 2]
lazy.graph @reduce_rows_in_blocks(%arg0: tensor<43x200xf32>) {
  %0 = lazy.constant dense<0xFF800000> : tensor<f32>
  %1 = lazy.reduce %arg0, %0 {dimensions = [1]} body(%arg1: tensor<f32>, %arg2: tensor<f32>) {
    %2 = lazy.maximum %arg1, %arg2
    lazy.return %2
  }
  lazy.return %1
}

// -----

// CHECK-LABEL: @reduce_columns_in_steps(
// CHECK: shape = [43, 7, 33]
// CHECK: lazy.materialize
// CHECK: lazy.dot_general
lazy.graph @reduce_columns_in_steps(%arg0: tensor<301x33xf32>, %arg1: tensor<301x33xf32>) {
  %0 = lazy.multiply %arg0, %arg1
  %1 = lazy.constant dense<0.0> : tensor<f32>
  %2 = lazy.reduce %0, %1 {dimensions = [0]} body(%arg2: tensor<f32>, %arg3: tensor<f32>) {
    %3 = lazy.add %arg2, %arg3
    lazy.return %3
  }
  lazy.return %2
}
