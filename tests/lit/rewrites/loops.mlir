// RUN: lazyhlo-opt %s --split-input-file -p 'optimize{only=loops}' | filecheck %s

// CHECK-LABEL: @carry_only_what_changes(
// CHECK: lazy.while %0, %0, %arg0 ->
// CHECK: lazy.add {{.*}}, %arg1
lazy.graph @carry_only_what_changes(%arg0: tensor<3xf32>, %arg1: tensor<3xf32>) {
  %0 = lazy.constant dense<0> : tensor<i32>
  %1, %2, %3, %4 = lazy.while %arg1, %0, %0, %arg0 cond(%arg2: tensor<3xf32>, %arg3: tensor<i32>, %arg4: tensor<i32>, %arg5: tensor<3xf32>) {
    %5 = lazy.constant dense<7> : tensor<i32>
    %6 = lazy.compare %arg3, %5 {comparison_direction = LT, compare_type = SIGNED}
    lazy.return %6
  } body(%arg6: tensor<3xf32>, %arg7: tensor<i32>, %arg8: tensor<i32>, %arg9: tensor<3xf32>) {
    %7 = lazy.constant dense<1> : tensor<i32>
    %8 = lazy.add %arg8, %7
    %9 = lazy.add %arg9, %arg6
    %10 = lazy.add %arg7, %7
    lazy.return %arg6, %10, %8, %9
  }
  lazy.return %4
}

// -----

// CHECK-LABEL: @unroll_small_loop(
// CHECK-COUNT-3: lazy.maximum
// CHECK-NOT: lazy.while
lazy.graph @unroll_small_loop(%arg0: tensor<600xf32>) {
  %0 = lazy.constant dense<0> : tensor<i32>
  %1, %2, %3 = lazy.while %0, %0, %arg0 cond(%arg1: tensor<i32>, %arg2: tensor<i32>, %arg3: tensor<600xf32>) {
    %4 = lazy.constant dense<3> : tensor<i32>
    %5 = lazy.compare %arg1, %4 {comparison_direction = LT, compare_type = SIGNED}
    lazy.return %5
  } body(%arg4: tensor<i32>, %arg5: tensor<i32>, %arg6: tensor<600xf32>) {
    %6 = lazy.constant dense<1> : tensor<i32>
    %7 = lazy.add %arg5, %6
    %8 = lazy.add %arg6, %arg6
    %9 = lazy.maximum %8, %arg6
    %10 = lazy.add %arg4, %6
    lazy.return %10, %7, %9
  }
  lazy.return %3
}

// -----

// CHECK-LABEL: @hoist_invariants(
// CHECK: lazy.multiply %arg1, %arg1
// CHECK: lazy.while
lazy.graph @hoist_invariants(%arg0: tensor<3xf32>, %arg1: tensor<3xf32>) {
  %0 = lazy.constant dense<0> : tensor<i32>
  %1, %2, %3, %4 = lazy.while %arg1, %0, %0, %arg0 cond(%arg2: tensor<3xf32>, %arg3: tensor<i32>, %arg4: tensor<i32>, %arg5: tensor<3xf32>) {
    %5 = lazy.constant dense<7> : tensor<i32>
    %6 = lazy.compare %arg3, %5 {comparison_direction = LT, compare_type = SIGNED}
    lazy.return %6
  } body(%arg6: tensor<3xf32>, %arg7: tensor<i32>, %arg8: tensor<i32>, %arg9: tensor<3xf32>) {
    %7 = lazy.constant dense<1> : tensor<i32>
    %8 = lazy.add %arg8, %7
    %9 = lazy.multiply %arg6, %arg6
    %10 = lazy.add %arg9, %9
    %11 = lazy.add %arg7, %7
    lazy.return %arg6, %11, %8, %10
  }
  lazy.return %4
}
