// RUN: lazyhlo-opt %s --split-input-file -p 'optimize{only=siblings}' | filecheck %s

// CHECK-LABEL: @merge_sibling_products(
// CHECK: lazy.concatenate
// CHECK: lazy.dot_general
// CHECK-NOT: lazy.dot_general
lazy.graph @merge_sibling_products(%arg0: tensor<9x17xf32>, %arg1: tensor<17x3xf32>, %arg2: tensor<17x5xf32>, %arg3: tensor<17x2xf32>) {
  %0 = lazy.dot_general %arg0, %arg1 {lhs_contracting_dimensions = [1], rhs_contracting_dimensions = [0]}
  %1 = lazy.dot_general %arg0, %arg2 {lhs_contracting_dimensions = [1], rhs_contracting_dimensions = [0]}
  %2 = lazy.dot_general %arg0, %arg3 {lhs_contracting_dimensions = [1], rhs_contracting_dimensions = [0]}
  lazy.return %0, %1, %2
}
