// RUN: lazyhlo-opt %s -p 'canonicalize,optimize{calls=100}' | filecheck %s
// RUN: lazyhlo-opt %s -p 'canonicalize,optimize' | filecheck %s --check-prefix=WHOLE

// Six layers, each with a weight of its own, become six calls of one part. The calls below only make the layers long.
// CHECK-LABEL: @main(
// CHECK: [[X1:%[0-9a-z_]+]] = lazy.call @layer_0.0(%x, %w1) {lazy.apart}
// CHECK-NEXT: lazy.call @layer_0.0([[X1]], %w2) {lazy.apart}
// CHECK-COUNT-4: lazy.call @layer_0.0
// CHECK-NEXT: lazy.return
// CHECK: lazy.func @layer_0.0(
// CHECK: lazy.dot_general
// CHECK-NOT: lazy.dot_general
// WHOLE-COUNT-6: lazy.dot_general
lazy.graph @main(%x: tensor<2x3xf32>, %w1: tensor<3x3xf32>, %w2: tensor<3x3xf32>, %w3: tensor<3x3xf32>,
                 %w4: tensor<3x3xf32>, %w5: tensor<3x3xf32>, %w6: tensor<3x3xf32>) {
  %1 = lazy.call @layer(%x, %w1)
  %2 = lazy.call @layer(%1, %w2)
  %3 = lazy.call @layer(%2, %w3)
  %4 = lazy.call @layer(%3, %w4)
  %5 = lazy.call @layer(%4, %w5)
  %6 = lazy.call @layer(%5, %w6)
  lazy.return %6
}
lazy.func @layer(%x: tensor<2x3xf32>, %w: tensor<3x3xf32>) {
  %0 = lazy.matmul %x, %w
  %1 = lazy.call @long(%0)
  %2 = lazy.call @long(%1)
  %3 = lazy.call @long(%2)
  lazy.return %3
}
lazy.func @long(%0: tensor<2x3xf32>) {
  %1 = lazy.call @medium(%0)
  %2 = lazy.call @medium(%1)
  %3 = lazy.call @medium(%2)
  %4 = lazy.call @medium(%3)
  lazy.return %4
}
lazy.func @medium(%0: tensor<2x3xf32>) {
  %1 = lazy.call @short(%0)
  %2 = lazy.call @short(%1)
  %3 = lazy.call @short(%2)
  %4 = lazy.call @short(%3)
  lazy.return %4
}
lazy.func @short(%0: tensor<2x3xf32>) {
  %1 = lazy.sine %0
  %2 = lazy.tanh %1
  %3 = lazy.sine %2
  %4 = lazy.tanh %3
  lazy.return %4
}
