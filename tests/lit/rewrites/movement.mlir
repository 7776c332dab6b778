// RUN: lazyhlo-opt %s --split-input-file -p 'optimize{only=movement}' | filecheck %s

// CHECK-LABEL: @transpose_as_reshape(
// CHECK: lazy.reshape %x {shape = [4, 6, 1]}
lazy.graph @transpose_as_reshape(%x: tensor<4x1x6xf32>) {
  %y = lazy.transpose %x {permutation = [0, 2, 1]}
  lazy.return %y
}

// -----

// CHECK-LABEL: @join_reversals(
// CHECK: lazy.reverse %x {dimensions = [1]}
// CHECK-NOT: lazy.reverse
lazy.graph @join_reversals(%x: tensor<4x6xf32>) {
  %a = lazy.reverse %x {dimensions = [0, 1]}
  %y = lazy.reverse %a {dimensions = [0]}
  lazy.return %y
}

// -----

// CHECK-LABEL: @join_slices(
// CHECK: lazy.slice %x {start_indices = [2, 3], limit_indices = [4, 6], strides = [1, 2]}
lazy.graph @join_slices(%x: tensor<4x6xf32>) {
  %a = lazy.slice %x {start_indices = [1, 1], limit_indices = [4, 6], strides = [1, 2]}
  %y = lazy.slice %a {start_indices = [1, 1], limit_indices = [3, 3], strides = [1, 1]}
  lazy.return %y
}

// -----

// CHECK-LABEL: @slice_before_reversing(
// CHECK: lazy.slice %x {start_indices = [0, 3]
// CHECK: lazy.reverse
lazy.graph @slice_before_reversing(%x: tensor<4x6xf32>) {
  %a = lazy.reverse %x {dimensions = [1]}
  %y = lazy.slice %a {start_indices = [0, 0], limit_indices = [4, 4], strides = [1, 2]}
  lazy.return %y
}

// -----

// CHECK-LABEL: @slice_one_part(
// CHECK: lazy.slice %z {start_indices = [1, 0]
// CHECK-NOT: lazy.concatenate
lazy.graph @slice_one_part(%x: tensor<4x6xf32>, %z: tensor<4x6xf32>) {
  %a = lazy.concatenate %x, %z {dimension = 0}
  %y = lazy.slice %a {start_indices = [5, 0], limit_indices = [8, 6], strides = [1, 1]}
  lazy.return %y
}

// -----

// CHECK-LABEL: @slice_inside_padding(
// CHECK-NOT: lazy.pad
// CHECK: lazy.slice %x {start_indices = [1, 0]
lazy.graph @slice_inside_padding(%x: tensor<4x6xf32>) {
  %zero = lazy.constant dense<0.0> : tensor<f32>
  %a = lazy.pad %x, %zero {edge_padding_low = [2, 1], edge_padding_high = [0, 1], interior_padding = [0, 0]}
  %y = lazy.slice %a {start_indices = [3, 1], limit_indices = [6, 7], strides = [1, 1]}
  lazy.return %y
}

// -----

// CHECK-LABEL: @pad_as_slice(
// CHECK: lazy.slice %x {start_indices = [1, 0], limit_indices = [4, 4]
lazy.graph @pad_as_slice(%x: tensor<4x6xf32>) {
  %zero = lazy.constant dense<0.0> : tensor<f32>
  %y = lazy.pad %x, %zero {edge_padding_low = [-1, 0], edge_padding_high = [0, -2], interior_padding = [0, 0]}
  lazy.return %y
}

// -----

// CHECK-LABEL: @fix_slice_start(
// CHECK: lazy.slice %x {start_indices = [2, 0]
lazy.graph @fix_slice_start(%x: tensor<4x6xf32>, %j: tensor<i32>) {
  %i = lazy.constant dense<9> : tensor<i32>
  %y = lazy.dynamic_slice %x, %i, %j {slice_sizes = [2, 6]}
  lazy.return %y
}

// -----

// CHECK-LABEL: @overwrite_all(
// CHECK: lazy.return %z
lazy.graph @overwrite_all(%x: tensor<4x6xf32>, %z: tensor<4x6xf32>, %i: tensor<i32>) {
  %y = lazy.dynamic_update_slice %x, %z, %i, %i
  lazy.return %y
}

// -----

// CHECK-LABEL: @concatenate_padded_terms(
// CHECK: lazy.concatenate %z, %x {dimension = 1}
// CHECK-NOT: lazy.add
lazy.graph @concatenate_padded_terms(%x: tensor<4x6xf32>, %z: tensor<4x2xf32>) {
  %zero = lazy.constant dense<0.0> : tensor<f32>
  %a = lazy.pad %x, %zero {edge_padding_low = [0, 2], edge_padding_high = [0, 0], interior_padding = [0, 0]}
  %b = lazy.pad %z, %zero {edge_padding_low = [0, 0], edge_padding_high = [0, 6], interior_padding = [0, 0]}
  %y = lazy.add %a, %b
  lazy.return %y
}
