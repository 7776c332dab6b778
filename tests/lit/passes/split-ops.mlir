// RUN: lazyhlo-opt %s --split-input-file -p 'split-ops{above=1024}' --verify-each | filecheck %s

lazy.graph @main(%x: tensor<16x8xf32>, %g: tensor<16x4xf32>, %zero: tensor<f32>) {
  %y = lazy.select_and_scatter %x, %g, %zero {window_dimensions = [1, 2], window_strides = [1, 2]} select(%a: tensor<f32>, %b: tensor<f32>) {
    %keep = lazy.compare %a, %b {comparison_direction = GE}
    lazy.return %keep
  } scatter(%c: tensor<f32>, %d: tensor<f32>) {
    %sum = lazy.add %c, %d
    lazy.return %sum
  }
  lazy.return %y
}
// CHECK: lazy.while
// CHECK: lazy.dynamic_slice {{.*}} -> tensor<2x8xf32>
// CHECK: lazy.dynamic_slice %g, {{.*}} -> tensor<2x4xf32>
// CHECK: lazy.select_and_scatter
// CHECK: lazy.dynamic_update_slice {{.*}} -> tensor<16x8xf32>

// -----

// Windows that span every dimension leave none to cut.
lazy.graph @main(%x: tensor<16x8xf32>, %g: tensor<8x4xf32>, %zero: tensor<f32>) {
  %y = lazy.select_and_scatter %x, %g, %zero {window_dimensions = [2, 2], window_strides = [2, 2]} select(%a: tensor<f32>, %b: tensor<f32>) {
    %keep = lazy.compare %a, %b {comparison_direction = GE}
    lazy.return %keep
  } scatter(%c: tensor<f32>, %d: tensor<f32>) {
    %sum = lazy.add %c, %d
    lazy.return %sum
  }
  lazy.return %y
}
// CHECK:      lazy.graph
// CHECK-NEXT: %y = lazy.select_and_scatter %x, %g, %zero

// -----

// The product is made in pieces of 4 rows, and the last row is left for a second loop. Each piece is written into
// the first result, and added to the second.
lazy.graph @main(%x: tensor<37x2xf32>, %y: tensor<2x16xf32>, %z: tensor<16x2xf32>) {
  %large = lazy.matmul %x, %y
  %rows = lazy.matmul %large, %z
  %total = lazy.dot_general %x, %large {lhs_contracting_dimensions = [0], rhs_contracting_dimensions = [0]}
  lazy.return %rows, %total
}
// CHECK:     lazy.while
// CHECK:     lazy.matmul {{.*}} -> tensor<4x16xf32>
// CHECK:     lazy.add {{.*}} -> tensor<2x16xf32>
// CHECK:     lazy.dynamic_update_slice {{.*}} -> tensor<37x2xf32>
// CHECK:     lazy.while
// CHECK:     lazy.matmul {{.*}} -> tensor<1x16xf32>
// CHECK-NOT: tensor<37x16xf32>
