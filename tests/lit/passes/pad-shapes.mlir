// RUN: lazyhlo-opt %s -p pad-shapes,canonicalize,cse,dce --verify-each --split-input-file | filecheck %s

// A sum sees its padding, and gets a mask. The exponential does not.
lazy.graph @main(%x: tensor<5x3xf32>, %n: tensor<i64>) {
  lazy.bound %x, %n {dimensions = [0], bounds = [8]}
  %e = lazy.exponential %x
  %zero = lazy.constant dense<0.0> : tensor<f32>
  %sum = lazy.reduce %e, %zero {dimensions = [0]} body(%a: tensor<f32>, %b: tensor<f32>) {
    %c = lazy.add %a, %b
    lazy.return %c
  }
  lazy.return %e, %sum
}
// CHECK:      lazy.graph @main(%x: tensor<8x3xf32>
// CHECK:      [[E:%[a-z0-9]+]] = lazy.exponential %x -> tensor<8x3xf32>
// CHECK:      lazy.compare {{.*}}LT
// CHECK:      [[MASKED:%[0-9]+]] = lazy.select {{%[0-9]+}}, [[E]],
// CHECK:      lazy.reduce [[MASKED]],

// -----

// A reshape that merges a padded dimension moves nothing, and a product does not see the padding of its rows.
lazy.graph @main(%x: tensor<2x5x4xf32>, %w: tensor<4x3xf32>, %n: tensor<i64>) {
  lazy.bound %x, %n {dimensions = [1], bounds = [8]}
  %rows = lazy.reshape %x {shape = [10, 4]}
  %y = lazy.matmul %rows, %w
  %z = lazy.reshape %y {shape = [2, 5, 3]}
  lazy.return %z
}
// CHECK:      lazy.graph @main(%x: tensor<2x8x4xf32>
// CHECK-NOT:  lazy.gather
// CHECK-NOT:  lazy.select
// CHECK:      -> tensor<2x8x3xf32>
// CHECK-NEXT: lazy.return

// -----

// A growing tensor is written over its own padding.
lazy.graph @main(%keys: tensor<5x4xf32>, %new: tensor<1x4xf32>, %n: tensor<i64>, %more: tensor<i64>) {
  lazy.bound %keys, %n {dimensions = [0], bounds = [8]}
  %all = lazy.concatenate %keys, %new {dimension = 0}
  lazy.bound %all, %more {dimensions = [0], bounds = [8]}
  lazy.return %all
}
// CHECK:      lazy.dynamic_update_slice %keys, %new, %n, {{.*}} -> tensor<8x4xf32>
// CHECK-NOT:  lazy.concatenate

// -----

// The last element is at a place that is given at run time.
lazy.graph @main(%x: tensor<5xf32>, %n: tensor<i64>, %last: tensor<i64>) {
  lazy.bound %x, %n {dimensions = [0], bounds = [8]}
  %y = lazy.slice %x {start_indices = [4], limit_indices = [5], strides = [1]}
  lazy.vary %y, %last {attribute = "start_indices"}
  lazy.return %y
}
// CHECK:      lazy.dynamic_slice %x, %last {slice_sizes = [1]}

// -----

// Sizes are inferred through a slice that drops the first element, and through a join.
lazy.graph @main(%x: tensor<5xf32>, %n: tensor<i32>) {
  lazy.bound %x, %n {dimensions = [0], bounds = [8]}
  %tail = lazy.slice %x {start_indices = [1], limit_indices = [5], strides = [1]}
  %both = lazy.concatenate %tail, %x {dimension = 0}
  lazy.return %tail, %both
}
// CHECK:      lazy.slice %x {{.*}} -> tensor<7xf32>
// CHECK:      lazy.dynamic_update_slice {{.*}} -> tensor<15xf32>

// -----

// An op that cannot be padded keeps its size. The other size is padded all the same.
lazy.graph @main(%x: tensor<3x6xcomplex<f32>>, %m: tensor<i64>, %n: tensor<i64>) {
  lazy.bound %x, %m, %n {dimensions = [0, 1], bounds = [4, 8]}
  %y = lazy.fft %x {fft_type = FFT, fft_length = [6]}
  lazy.return %y
}
// CHECK:      lazy.fft %x {{.*}} -> tensor<4x6xcomplex<f32>>

// -----

// A slice that moves keeps its length.
lazy.graph @main(%x: tensor<5xf32>, %n: tensor<i64>, %start: tensor<i64>) {
  lazy.bound %x, %n {dimensions = [0], bounds = [8]}
  %y = lazy.slice %x {start_indices = [3], limit_indices = [5], strides = [1]}
  lazy.vary %y, %start {attribute = "start_indices"}
  lazy.return %y
}
// CHECK:      lazy.dynamic_slice %x, %start {slice_sizes = [2]}

// -----

// A value that products sum over is masked once, where it is computed, and not behind each of its views.
lazy.graph @main(%x: tensor<5x3xf32>, %n: tensor<i64>) {
  lazy.bound %x, %n {dimensions = [0], bounds = [8]}
  %e = lazy.exponential %x
  %t = lazy.transpose %e {permutation = [1, 0]}
  lazy.bound %t, %n {dimensions = [1], bounds = [8]}
  %y = lazy.dot_general %t, %e {lhs_contracting_dimensions = [1], rhs_contracting_dimensions = [0]}
  lazy.return %y
}
// CHECK:      [[E:%[a-z0-9]+]] = lazy.exponential %x
// CHECK:      lazy.select {{%[0-9]+}}, [[E]],
// CHECK-NOT:  lazy.select
// CHECK:      lazy.dot_general

// -----

// Its mask waits for a size that is defined later.
lazy.graph @main(%x: tensor<5x3xf32>, %half: tensor<i64>) {
  %e = lazy.exponential %x
  %n = lazy.add %half, %half
  lazy.bound %x, %n {dimensions = [0], bounds = [8]}
  %y = lazy.dot_general %e, %e {lhs_contracting_dimensions = [0], rhs_contracting_dimensions = [0]}
  lazy.return %y
}
// CHECK:      lazy.add %half, %half
// CHECK:      lazy.select
// CHECK:      lazy.dot_general
