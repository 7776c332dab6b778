// RUN: lazyhlo-opt %s --split-input-file -p 'optimize{only=rows,broadcasts}' | filecheck %s

// CHECK-LABEL: @lengthen_short_rows(
// CHECK: lazy.materialize
// CHECK: lazy.multiply {{.*}} -> tensor<3x257x28xf32>
lazy.graph @lengthen_short_rows(%arg0: tensor<3x257x28xf32>, %arg1: tensor<3x7xf32>) {
  %0 = lazy.reshape %arg0 {shape = [3, 257, 7, 4]}
  %1 = lazy.broadcast_in_dim %arg1 {shape = [3, 257, 7, 4], broadcast_dimensions = [0, 2]}
  %2 = lazy.multiply %0, %1
  %3 = lazy.reshape %2 {shape = [3, 257, 28]}
  lazy.return %3
}

// -----

// CHECK-LABEL: @drop_unit_dimensions(
// CHECK: lazy.negate {{.*}} -> tensor<5xf32>
lazy.graph @drop_unit_dimensions(%arg0: tensor<1x5x1x1xf32>) {
  %0 = lazy.negate %arg0
  lazy.return %0
}
