// RUN: lazyhlo-opt %s --split-input-file -p 'optimize{only=folding}' | filecheck %s

// CHECK-LABEL: @fold_constants(
// CHECK: lazy.constant dense<[4, 6]>
// CHECK-NOT: lazy.add
lazy.graph @fold_constants() {
  %a = lazy.constant dense<[1, 2]> : tensor<2xi32>
  %b = lazy.constant dense<[3, 4]> : tensor<2xi32>
  %y = lazy.add %a, %b
  lazy.return %y
}

// -----

// CHECK-LABEL: @shrink_splat(
// CHECK: lazy.constant dense<2.0> : tensor<f32>
// CHECK: lazy.broadcast_in_dim
lazy.graph @shrink_splat() {
  %y = lazy.constant dense<2.0> : tensor<4x6xf32>
  lazy.return %y
}
