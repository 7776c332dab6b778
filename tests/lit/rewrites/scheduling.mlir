// RUN: lazyhlo-opt %s --split-input-file -p 'optimize{only=scheduling}' | filecheck %s

// CHECK-LABEL: @fill_stacks_late(
// CHECK: lazy.dot_general
// CHECK: lazy.select
// CHECK: lazy.broadcast_in_dim
// CHECK: lazy.while
lazy.graph @fill_stacks_late(%arg0: tensor<23x5xf32>, %arg1: tensor<5x23xf32>) {
  %0 = lazy.dot_general %arg0, %arg1 {lhs_contracting_dimensions = [1], rhs_contracting_dimensions = [0]}
  %1 = lazy.constant dense<0.0> : tensor<f32>
  %2 = lazy.broadcast_in_dim %1 {shape = [131, 23, 23]}
  %3 = lazy.constant dense<0> : tensor<i32>
  %4, %5, %6 = lazy.while %3, %0, %2 cond(%arg2: tensor<i32>, %arg3: tensor<23x23xf32>, %arg4: tensor<131x23x23xf32>) {
    %7 = lazy.constant dense<131> : tensor<i32>
    %8 = lazy.compare %arg2, %7 {comparison_direction = LT, compare_type = SIGNED}
    lazy.return %8
  } body(%arg5: tensor<i32>, %arg6: tensor<23x23xf32>, %arg7: tensor<131x23x23xf32>) {
    %9 = lazy.negate %arg6
    %10 = lazy.broadcast_in_dim %arg6 {shape = [1, 23, 23], broadcast_dimensions = [1, 2]}
    %11 = lazy.constant dense<0> : tensor<i32>
    %12 = lazy.dynamic_update_slice %arg7, %10, %arg5, %11, %11
    %13 = lazy.constant dense<1> : tensor<i32>
    %14 = lazy.add %arg5, %13
    lazy.return %14, %9, %12
  }
  lazy.return %6
}
