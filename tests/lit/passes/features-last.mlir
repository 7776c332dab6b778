// RUN: lazyhlo-opt %s --split-input-file -p features-last --verify-each | filecheck %s

lazy.graph @main(%x: tensor<2x3x8x8xf32>, %w: tensor<4x3x3x3xf32>) {
  %y = lazy.convolution %x, %w {dimension_numbers = [b, f, 0, 1]x[o, i, 0, 1]->[b, f, 0, 1]}
  lazy.return %y
}
// CHECK:      [[X:%[0-9]+]] = lazy.transpose %x {permutation = [0, 2, 3, 1]}
// CHECK-NEXT: [[W:%[0-9]+]] = lazy.transpose %w {permutation = [2, 3, 1, 0]}
// CHECK-NEXT: [[Y:%[0-9]+]] = lazy.convolution [[X]], [[W]] {dimension_numbers = [b, 0, 1, f]x[0, 1, i, o]->[b, 0, 1, f]}
// CHECK-NEXT: lazy.transpose [[Y]] {permutation = [0, 3, 1, 2]} -> tensor<2x4x6x6xf32>

// -----

// Only what has another layout is transposed.
lazy.graph @main(%x: tensor<2x8x3xf32>, %w: tensor<4x3x3xf32>) {
  %y = lazy.convolution %x, %w {dimension_numbers = [b, 0, f]x[o, i, 0]->[b, 0, f]}
  lazy.return %y
}
// CHECK:      lazy.graph
// CHECK-NEXT: [[V:%[0-9]+]] = lazy.transpose %w
// CHECK-NEXT: lazy.convolution %x, [[V]]
// CHECK-NEXT: lazy.return
