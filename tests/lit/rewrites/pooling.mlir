// RUN: lazyhlo-opt %s --split-input-file -p 'optimize{only=pooling}' | filecheck %s

// CHECK-LABEL: @scan_by_shifts(
// CHECK: edge_padding_low = [0, 1]
// CHECK: edge_padding_low = [0, 4]
// CHECK: edge_padding_low = [0, 16]
// CHECK-NOT: lazy.reduce_window
lazy.graph @scan_by_shifts(%arg0: tensor<71x37xf32>) {
  %0 = lazy.constant dense<0.0> : tensor<f32>
  %1 = lazy.reduce_window %arg0, %0 {window_dimensions = [1, 37], padding = [[0, 0], [36, 0]]} body(%arg1: tensor<f32>, %arg2: tensor<f32>) {
    %2 = lazy.add %arg1, %arg2
    lazy.return %2
  }
  lazy.return %1
}

// -----

// CHECK-LABEL: @pool_as_reduction(
// CHECK: lazy.reduce {{.*}}dimensions = [0, 1]
lazy.graph @pool_as_reduction(%arg0: tensor<7x7x45xf32>) {
  %0 = lazy.constant dense<0.0> : tensor<f32>
  %1 = lazy.reduce_window %arg0, %0 {window_dimensions = [7, 7, 1]} body(%arg1: tensor<f32>, %arg2: tensor<f32>) {
    %2 = lazy.add %arg1, %arg2
    lazy.return %2
  }
  lazy.return %1
}

// -----

// CHECK-LABEL: @pool_by_slices(
// CHECK: lazy.pad
// CHECK-COUNT-8: lazy.maximum
// CHECK-NOT: lazy.reduce_window
lazy.graph @pool_by_slices(%arg0: tensor<15x14x11xf32>) {
  %0 = lazy.constant dense<0xFF800000> : tensor<f32>
  %1 = lazy.reduce_window %arg0, %0 {window_dimensions = [3, 3, 1], window_strides = [2, 2, 1], padding = [[1, 1], [0, 1], [0, 0]]} body(%arg1: tensor<f32>, %arg2: tensor<f32>) {
    %2 = lazy.maximum %arg1, %arg2
    lazy.return %2
  }
  lazy.return %1
}

// -----

// CHECK-LABEL: @unpool_by_selects(
// CHECK: lazy.select
// CHECK-NOT: lazy.select_and_scatter
lazy.graph @unpool_by_selects(%x: tensor<15x14x11xf32>, %g: tensor<8x7x11xf32>) {
  %zero = lazy.constant dense<0.0> : tensor<f32>
  %y = lazy.select_and_scatter %x, %g, %zero {window_dimensions = [3, 3, 1], window_strides = [2, 2, 1], padding = [[1, 1], [0, 1], [0, 0]]} select(%a: tensor<f32>, %b: tensor<f32>) {
  %first = lazy.compare %a, %b {comparison_direction = GE}
  lazy.return %first
  } scatter(%a: tensor<f32>, %b: tensor<f32>) {
  %sum = lazy.add %a, %b
  lazy.return %sum
  }
  lazy.return %y
}
