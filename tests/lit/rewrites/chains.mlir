// RUN: lazyhlo-opt %s --split-input-file -p 'optimize{only=chains}' | filecheck %s

// CHECK-LABEL: @slice_before_product(
// CHECK: lazy.slice %arg0
// CHECK: lazy.dot_general
lazy.graph @slice_before_product(%arg0: tensor<9x7xf32>, %arg1: tensor<7x5xf32>) {
  %0 = lazy.dot_general %arg0, %arg1 {lhs_contracting_dimensions = [1], rhs_contracting_dimensions = [0]}
  %1 = lazy.slice %0 {start_indices = [8, 0], limit_indices = [9, 5], strides = [1, 1]}
  lazy.return %1
}

// -----

// CHECK-LABEL: @multiply_gathered_parts(
// CHECK-NOT: lazy.concatenate
// CHECK: lazy.add
lazy.graph @multiply_gathered_parts(%arg0: tensor<9x49xf32>, %arg1: tensor<1101x1xi32>, %arg2: tensor<1101x3xf32>, %arg3: tensor<52x67xf32>) {
  %0 = lazy.gather %arg0, %arg1 {offset_dims = [1], collapsed_slice_dims = [0], start_index_map = [0], index_vector_dim = 1, slice_sizes = [1, 49]}
  %1 = lazy.concatenate %0, %arg2 {dimension = 1}
  %2 = lazy.dot_general %1, %arg3 {lhs_contracting_dimensions = [1], rhs_contracting_dimensions = [0]}
  lazy.return %2
}

// -----

// CHECK-LABEL: @multiply_before_gather(
// CHECK: lazy.dot_general %arg0, %arg2
// CHECK: lazy.gather
lazy.graph @multiply_before_gather(%arg0: tensor<9x49xf32>, %arg1: tensor<1101x1xi32>, %arg2: tensor<49x67xf32>) {
  %0 = lazy.gather %arg0, %arg1 {offset_dims = [1], collapsed_slice_dims = [0], start_index_map = [0], index_vector_dim = 1, slice_sizes = [1, 49]}
  %1 = lazy.dot_general %0, %arg2 {lhs_contracting_dimensions = [1], rhs_contracting_dimensions = [0]}
  lazy.return %1
}

// -----

// CHECK-LABEL: @scatter_before_product(
// CHECK: lazy.scatter
// CHECK: lazy.dot_general
// CHECK: lazy.is_finite
// CHECK: lazy.if
lazy.graph @scatter_before_product(%arg0: tensor<9x49xf32>, %arg1: tensor<1101x1xi32>, %arg2: tensor<1101x67xf32>) {
  %0 = lazy.gather %arg0, %arg1 {offset_dims = [1], collapsed_slice_dims = [0], start_index_map = [0], index_vector_dim = 1, slice_sizes = [1, 49]}
  %1 = lazy.dot_general %0, %arg2 {lhs_contracting_dimensions = [0], rhs_contracting_dimensions = [0]}
  lazy.return %1
}

// -----

// CHECK-LABEL: @multiply_after_scatter(
// CHECK: lazy.scatter
// CHECK: lazy.dot_general
// CHECK: lazy.is_finite
// CHECK: lazy.if
lazy.graph @multiply_after_scatter(%arg0: tensor<9x49xf32>, %arg1: tensor<1101x1xi32>, %arg2: tensor<1101x67xf32>, %arg3: tensor<67x49xf32>) {
  %0 = lazy.dot_general %arg2, %arg3 {lhs_contracting_dimensions = [1], rhs_contracting_dimensions = [0]}
  %1 = lazy.scatter %arg0, %arg1, %0 {update_window_dims = [1], inserted_window_dims = [0], scatter_dims_to_operand_dims = [0], index_vector_dim = 1} body(%arg4: tensor<f32>, %arg5: tensor<f32>) {
    %2 = lazy.add %arg4, %arg5
    lazy.return %2
  }
  lazy.return %1
}

// -----

// CHECK-LABEL: @reorder_chain(
// CHECK: lazy.dot_general %arg1, %arg2
// CHECK: lazy.dot_general %arg0
// CHECK: lazy.if
lazy.graph @reorder_chain(%arg0: tensor<201x131xf32>, %arg1: tensor<131x151xf32>, %arg2: tensor<151x3xf32>) {
  %0 = lazy.dot_general %arg0, %arg1 {lhs_contracting_dimensions = [1], rhs_contracting_dimensions = [0]}
  %1 = lazy.dot_general %0, %arg2 {lhs_contracting_dimensions = [1], rhs_contracting_dimensions = [0]}
  lazy.return %1
}
