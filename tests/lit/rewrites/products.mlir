// RUN: lazyhlo-opt %s --split-input-file -p 'optimize{only=products}' | filecheck %s

// CHECK-LABEL: @multiply_thin_product(
// CHECK: lazy.multiply
// CHECK: lazy.reduce
// CHECK-NOT: lazy.dot_general
lazy.graph @multiply_thin_product(%arg0: tensor<3x5x7xf32>, %arg1: tensor<3x7xf32>) {
  %0 = lazy.dot_general %arg0, %arg1 {lhs_batching_dimensions = [0], rhs_batching_dimensions = [0], lhs_contracting_dimensions = [2], rhs_contracting_dimensions = [1]}
  lazy.return %0
}

// -----

// CHECK-LABEL: @lay_out_product(
// CHECK: lazy.reshape %arg1 {shape = [15, 17]}
// CHECK: lazy.dot_general {{.*}} -> tensor<19x17xf32>
// CHECK-NOT: lazy.transpose
lazy.graph @lay_out_product(%arg0: tensor<19x3x5xf32>, %arg1: tensor<3x5x17xf32>) {
  %0 = lazy.dot_general %arg1, %arg0 {lhs_contracting_dimensions = [0, 1], rhs_contracting_dimensions = [1, 2]}
  %1 = lazy.transpose %0 {permutation = [1, 0]}
  lazy.return %1
}
