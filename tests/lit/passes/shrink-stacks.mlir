// RUN: lazyhlo-opt %s -p shrink-stacks --verify-each | filecheck %s
// RUN: lazyhlo-opt %s -p 'shrink-stacks{flops_per_byte=0}' | filecheck %s --check-prefix=DEAR
// RUN: lazyhlo-opt %s -p 'fit-memory{budget=400kB}' --statistics 2>&1 >/dev/null | filecheck %s --check-prefix=PLANNED

// The first loop stacks a value and its exponential, and the second reads both.
lazy.graph @main(%x: tensor<1x1024xf32>) {
  %zero = lazy.constant dense<0> : tensor<i32>
  %one = lazy.constant dense<1> : tensor<i32>
  %trips = lazy.constant dense<64> : tensor<i32>
  %empty = lazy.constant dense<0.0> : tensor<64x1024xf32>
  %n, %last, %values, %powers = lazy.while %zero, %x, %empty, %empty cond(%i: tensor<i32>, %v: tensor<1x1024xf32>, %s: tensor<64x1024xf32>, %t: tensor<64x1024xf32>) {
    %more = lazy.compare %i, %trips {comparison_direction = LT}
    lazy.return %more
  } body(%j: tensor<i32>, %value: tensor<1x1024xf32>, %ss: tensor<64x1024xf32>, %ts: tensor<64x1024xf32>) {
    %power = lazy.exponential %value
    %next = lazy.sine %power
    %new_ss = lazy.dynamic_update_slice %ss, %value, %j, %zero
    %new_ts = lazy.dynamic_update_slice %ts, %power, %j, %zero
    %next_j = lazy.add %j, %one
    lazy.return %next_j, %next, %new_ss, %new_ts
  }
  %m, %total = lazy.while %zero, %last cond(%k: tensor<i32>, %u: tensor<1x1024xf32>) {
    %again = lazy.compare %k, %trips {comparison_direction = LT}
    lazy.return %again
  } body(%l: tensor<i32>, %sum: tensor<1x1024xf32>) {
    %a = lazy.dynamic_slice %values, %l, %zero {slice_sizes = [1, 1024]}
    %b = lazy.dynamic_slice %powers, %l, %zero {slice_sizes = [1, 1024]}
    %product = lazy.multiply %a, %b
    %new_sum = lazy.add %sum, %product
    %next_l = lazy.add %l, %one
    lazy.return %next_l, %new_sum
  }
  lazy.return %total
}
// CHECK:     lazy.while
// CHECK:     lazy.dynamic_update_slice
// CHECK-NOT: lazy.dynamic_update_slice
// CHECK:     lazy.while
// CHECK:     lazy.dynamic_slice
// CHECK-NOT: lazy.dynamic_slice
// CHECK:     lazy.exponential
// CHECK-NOT: lazy.dynamic_slice
// CHECK:     lazy.multiply

// DEAR:     %b = lazy.dynamic_slice %powers
// DEAR-NOT: lazy.exponential

// PLANNED:      shrink-stacks:
// PLANNED-NEXT: 1  values recomputed
// PLANNED-NEXT: fit-memory:
