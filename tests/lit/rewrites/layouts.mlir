// RUN: lazyhlo-opt %s --split-input-file -p 'optimize{only=layouts}' | filecheck %s

// CHECK-LABEL: @choose_layouts(
// CHECK: lazy.add %arg0, %arg1
// CHECK: lazy.slice
// CHECK-NOT: lazy.transpose
lazy.graph @choose_layouts(%arg0: tensor<9x11xf32>, %arg1: tensor<9x11xf32>) {
  %0 = lazy.transpose %arg0 {permutation = [1, 0]}
  %1 = lazy.transpose %arg1 {permutation = [1, 0]}
  %2 = lazy.add %0, %1
  %3 = lazy.slice %2 {start_indices = [1, 0], limit_indices = [11, 9], strides = [1, 1]}
  %4 = lazy.transpose %3 {permutation = [1, 0]}
  lazy.return %4
}

// -----

// CHECK-LABEL: @reduce_before_transpose(
// CHECK: lazy.reduce %arg0{{.*}}dimensions = [1]
lazy.graph @reduce_before_transpose(%arg0: tensor<9x11xf32>) {
  %0 = lazy.transpose %arg0 {permutation = [1, 0]}
  %1 = lazy.constant dense<0.0> : tensor<f32>
  %2 = lazy.reduce %0, %1 {dimensions = [0]} body(%arg1: tensor<f32>, %arg2: tensor<f32>) {
    %3 = lazy.add %arg1, %arg2
    lazy.return %3
  }
  lazy.return %2
}
