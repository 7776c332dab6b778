// RUN: lazyhlo-opt %s -p optimize --statistics 2>&1 | filecheck %s --check-prefix COUNTED
// RUN: lazyhlo-opt %s -p optimize | filecheck %s
// RUN: lazyhlo-opt %s -p 'optimize{skip=convolutions}' | filecheck %s --check-prefix KEPT
// RUN: lazyhlo-opt %s -p optimize --target gpu | filecheck %s --check-prefix KEPT
// RUN: lazyhlo-opt %s -p plain | filecheck %s --check-prefix KEPT

// Each rule has its own test in ../rewrites. Here two products share a layout, so nothing is transposed between them.
// COUNTED: 2  choose-convolution
// CHECK: lazy.dot_general
// CHECK-NOT: lazy.transpose
// CHECK: lazy.tanh
// CHECK-NOT: lazy.transpose
// CHECK: lazy.dot_general
// KEPT-COUNT-2: lazy.convolution
lazy.graph @main(%x: tensor<4x32x49xf32>, %k: tensor<32x32x1xf32>) {
  %a = lazy.convolution %x, %k {dimension_numbers = [b, f, 0]x[o, i, 0]->[b, f, 0]}
  %b = lazy.tanh %a
  %c = lazy.convolution %b, %k {dimension_numbers = [b, f, 0]x[o, i, 0]->[b, f, 0]}
  lazy.return %c
}
