// RUN: lazyhlo-opt %s --split-input-file -p 'fit-memory{budget=70kB}' --verify-each | filecheck %s

// A branch is planned in the room that is left around it.
lazy.graph @main(%p: tensor<i1>, %x: tensor<64x64xf32>) {
  %y = lazy.if %p then() {
    %first = lazy.exponential %x
    %a = lazy.matmul %first, %x
    %b = lazy.matmul %a, %x
    %c = lazy.matmul %b, %x
    %d = lazy.matmul %c, %first
    lazy.return %d
  } else() {
    lazy.return %x
  }
  lazy.return %y
}
// CHECK:      lazy.if
// CHECK:      lazy.call @planned_stage_{{[0-9]+}}
// CHECK-NEXT: lazy.call @planned_stage_{{[0-9]+}}
// CHECK:      else()

// -----

// So is the body of a loop. Its counter stays outside the stages, where XLA can see it.
lazy.graph @main(%x: tensor<64x64xf32>) {
  %zero = lazy.constant dense<0> : tensor<i32>
  %n, %y = lazy.while %zero, %x cond(%i: tensor<i32>, %u: tensor<64x64xf32>) {
    %trips = lazy.constant dense<3> : tensor<i32>
    %more = lazy.compare %i, %trips {comparison_direction = LT}
    lazy.return %more
  } body(%j: tensor<i32>, %v: tensor<64x64xf32>) {
    %first = lazy.exponential %x
    %a = lazy.matmul %first, %v
    %b = lazy.matmul %a, %x
    %c = lazy.matmul %b, %x
    %d = lazy.matmul %c, %first
    %one = lazy.constant dense<1> : tensor<i32>
    %next = lazy.add %j, %one
    lazy.return %next, %d
  }
  lazy.return %y
}
// CHECK:      body(%j:
// CHECK:      %next = lazy.add %j
// CHECK:      lazy.call @planned_stage_{{[0-9]+}}
// CHECK-NEXT: lazy.call @planned_stage_{{[0-9]+}}

// -----

// Inside a stage XLA:CPU would not give a convolution its fast layout, so the plan does.
lazy.graph @main(%x: tensor<16x16x16xf32>, %w: tensor<16x16x1xf32>) {
  %first = lazy.exponential %x
  %a = lazy.convolution %first, %w {dimension_numbers = [b, 0, f]x[o, i, 0]->[b, 0, f]}
  %b = lazy.convolution %a, %w {dimension_numbers = [b, 0, f]x[o, i, 0]->[b, 0, f]}
  %c = lazy.convolution %b, %w {dimension_numbers = [b, 0, f]x[o, i, 0]->[b, 0, f]}
  %d = lazy.multiply %c, %first
  lazy.return %d
}
// CHECK:     lazy.graph @main(%x: tensor<16x16x16xf32>
// CHECK:     lazy.exponential
// CHECK:     lazy.convolution {{.*}}[b, 0, f]x[0, i, o]->[b, 0, f]
// CHECK-NOT: x[o, i, 0]
// CHECK:     lazy.exponential
