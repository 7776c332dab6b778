// RUN: lazyhlo-opt %s --split-input-file -p 'optimize{only=broadcasts}' | filecheck %s

// CHECK-LABEL: @tidy_broadcast(
// CHECK: lazy.reshape %v {shape = [6]}
// CHECK: broadcast_dimensions = [1]
lazy.graph @tidy_broadcast(%v: tensor<1x6xf32>) {
  %y = lazy.broadcast_in_dim %v {shape = [4, 6], broadcast_dimensions = [0, 1]}
  lazy.return %y
}

// -----

// CHECK-LABEL: @compute_before_broadcast(
// CHECK: lazy.negate %v
// CHECK: lazy.broadcast_in_dim
lazy.graph @compute_before_broadcast(%v: tensor<6xf32>) {
  %b = lazy.broadcast_in_dim %v {shape = [4, 6], broadcast_dimensions = [1]}
  %y = lazy.negate %b
  lazy.return %y
}

// -----

// CHECK-LABEL: @transpose_broadcast(
// CHECK: shape = [6, 4], broadcast_dimensions = [0]
// CHECK-NOT: lazy.transpose
lazy.graph @transpose_broadcast(%v: tensor<6xf32>) {
  %b = lazy.broadcast_in_dim %v {shape = [4, 6], broadcast_dimensions = [1]}
  %y = lazy.transpose %b {permutation = [1, 0]}
  lazy.return %y
}

// -----

// CHECK-LABEL: @reshape_broadcast(
// CHECK: shape = [2, 2, 6], broadcast_dimensions = [2]
// CHECK-NOT: lazy.reshape
lazy.graph @reshape_broadcast(%v: tensor<6xf32>) {
  %b = lazy.broadcast_in_dim %v {shape = [4, 6], broadcast_dimensions = [1]}
  %y = lazy.reshape %b {shape = [2, 2, 6]}
  lazy.return %y
}

// -----

// CHECK-LABEL: @slice_broadcast(
// CHECK: lazy.slice %v
// CHECK: lazy.broadcast_in_dim
lazy.graph @slice_broadcast(%v: tensor<6xf32>) {
  %b = lazy.broadcast_in_dim %v {shape = [4, 6], broadcast_dimensions = [1]}
  %y = lazy.slice %b {start_indices = [1, 1], limit_indices = [3, 6], strides = [1, 2]}
  lazy.return %y
}
