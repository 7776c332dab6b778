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

// -----

// CHECK-LABEL: @skip_zero_rows(
// CHECK: lazy.dot_general %x, %w
// CHECK: lazy.sort
// CHECK: lazy.case
// CHECK: lazy.dot_general {{.*}} -> tensor<100x512xf32>
// CHECK: lazy.dot_general {{.*}} -> tensor<400x512xf32>
lazy.graph @skip_zero_rows(%q: tensor<2x5x7xf32>, %mask: tensor<2x5x5xf32>, %x: tensor<400x512xf32>, %w: tensor<512x512xf32>) {
  %scores = lazy.dot_general %q, %q {lhs_batching_dimensions = [0], rhs_batching_dimensions = [0], lhs_contracting_dimensions = [2], rhs_contracting_dimensions = [2]}
  %masked = lazy.add %scores, %mask
  %y = lazy.dot_general %x, %w {lhs_contracting_dimensions = [1], rhs_contracting_dimensions = [0]}
  %dy = lazy.sign %y
  %dx = lazy.dot_general %dy, %w {lhs_contracting_dimensions = [1], rhs_contracting_dimensions = [1]}
  lazy.return %masked, %dx
}
