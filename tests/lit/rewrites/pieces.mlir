// RUN: lazyhlo-opt %s --split-input-file -p 'optimize{only=pieces}' | filecheck %s

// CHECK-LABEL: @run_in_pieces(
// CHECK-NOT: tensor<3001x2999xf32>
// CHECK: lazy.while
// CHECK-NOT: tensor<3001x2999xf32>
lazy.graph @run_in_pieces(%a: tensor<3001x2xf32>, %b: tensor<2x2999xf32>) {
  %pairs = lazy.dot_general %a, %b {lhs_contracting_dimensions = [1], rhs_contracting_dimensions = [0]}
  %zero = lazy.constant dense<0.0> : tensor<f32>
  %y = lazy.reduce %pairs, %zero {dimensions = [1]} body(%p: tensor<f32>, %q: tensor<f32>) {
    %sum = lazy.add %p, %q
    lazy.return %sum
  }
  lazy.return %y
}
