// RUN: lazyhlo-opt %s --split-input-file -p 'optimize{only=indexing,folding}' | filecheck %s

// CHECK-LABEL: @scatter_as_update(
// CHECK: lazy.add
// CHECK: lazy.dynamic_update_slice
// CHECK-NOT: lazy.scatter
lazy.graph @scatter_as_update(%arg0: tensor<7x3xf32>, %arg1: tensor<3x3xf32>) {
  %0 = lazy.constant dense<2> : tensor<i32>
  %1 = lazy.broadcast_in_dim %0 {shape = [1]}
  %2 = lazy.scatter %arg0, %1, %arg1 {update_window_dims = [0, 1], scatter_dims_to_operand_dims = [0], indices_are_sorted = true, unique_indices = true} body(%arg2: tensor<f32>, %arg3: tensor<f32>) {
    %3 = lazy.add %arg2, %arg3
    lazy.return %3
  }
  lazy.return %2
}

// -----

// CHECK-LABEL: @scatter_as_select(
// CHECK: lazy.iota
// CHECK: lazy.select
// CHECK-NOT: lazy.scatter
lazy.graph @scatter_as_select(%arg0: tensor<5x1xi32>, %arg1: tensor<5xf32>) {
  %0 = lazy.constant dense<0.0> : tensor<f32>
  %1 = lazy.broadcast_in_dim %0 {shape = [5, 7]}
  %2 = lazy.scatter %1, %arg0, %arg1 {inserted_window_dims = [1], input_batching_dims = [0], scatter_indices_batching_dims = [0], scatter_dims_to_operand_dims = [1], index_vector_dim = 1} body(%arg2: tensor<f32>, %arg3: tensor<f32>) {
    %3 = lazy.add %arg2, %arg3
    lazy.return %3
  }
  lazy.return %2
}
