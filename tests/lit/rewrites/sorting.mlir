// RUN: lazyhlo-opt %s --split-input-file -p 'optimize{only=sorting,movement}' | filecheck %s

// CHECK-LABEL: @sort_as_top_k(
// CHECK: lazy.negate
// CHECK: lazy.top_k {{.*}}k = 3
// CHECK-NOT: lazy.sort
lazy.graph @sort_as_top_k(%arg0: tensor<3x11xf32>) {
  %0 = lazy.iota {shape = [3, 11], dtype = i32, iota_dimension = 1}
  %1, %2 = lazy.sort %arg0, %0 {dimension = 1, is_stable = true} body(%arg1: tensor<f32>, %arg2: tensor<f32>, %arg3: tensor<i32>, %arg4: tensor<i32>) {
    %3 = lazy.constant dense<0.0> : tensor<f32>
    %4 = lazy.compare %arg1, %3 {comparison_direction = EQ, compare_type = FLOAT}
    %5 = lazy.select %4, %3, %arg1
    %6 = lazy.compare %arg1, %arg1 {comparison_direction = NE, compare_type = FLOAT}
    %7 = lazy.constant dense<0x7FC00000> : tensor<f32>
    %8 = lazy.select %6, %7, %5
    %9 = lazy.compare %arg2, %3 {comparison_direction = EQ, compare_type = FLOAT}
    %10 = lazy.select %9, %3, %arg2
    %11 = lazy.compare %arg2, %arg2 {comparison_direction = NE, compare_type = FLOAT}
    %12 = lazy.select %11, %7, %10
    %13 = lazy.compare %8, %12 {comparison_direction = LT, compare_type = TOTALORDER}
    lazy.return %13
  }
  %14 = lazy.slice %2 {start_indices = [0, 0], limit_indices = [3, 3], strides = [1, 1]}
  lazy.return %14
}

// -----

// CHECK-LABEL: @sort_as_top_k.from_the_end(
// CHECK: lazy.reverse
// CHECK: lazy.top_k {{.*}}k = 4
// CHECK-NOT: lazy.sort
lazy.graph @sort_as_top_k.from_the_end(%arg0: tensor<11x3xf32>) {
  %0 = lazy.iota {shape = [11, 3], dtype = i32}
  %1, %2 = lazy.sort %arg0, %0 {dimension = 0, is_stable = true} body(%arg1: tensor<f32>, %arg2: tensor<f32>, %arg3: tensor<i32>, %arg4: tensor<i32>) {
    %3 = lazy.constant dense<0.0> : tensor<f32>
    %4 = lazy.compare %arg1, %3 {comparison_direction = EQ, compare_type = FLOAT}
    %5 = lazy.select %4, %3, %arg1
    %6 = lazy.compare %arg1, %arg1 {comparison_direction = NE, compare_type = FLOAT}
    %7 = lazy.constant dense<0x7FC00000> : tensor<f32>
    %8 = lazy.select %6, %7, %5
    %9 = lazy.compare %arg2, %3 {comparison_direction = EQ, compare_type = FLOAT}
    %10 = lazy.select %9, %3, %arg2
    %11 = lazy.compare %arg2, %arg2 {comparison_direction = NE, compare_type = FLOAT}
    %12 = lazy.select %11, %7, %10
    %13 = lazy.compare %8, %12 {comparison_direction = LT, compare_type = TOTALORDER}
    lazy.return %13
  }
  %14 = lazy.slice %2 {start_indices = [7, 0], limit_indices = [11, 3], strides = [1, 1]}
  lazy.return %14
}
