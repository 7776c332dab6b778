// RUN: lazyhlo-opt %s -p 'fit-memory{budget=1.5GiB}' | filecheck %s --check-prefix=FITS
// RUN: lazyhlo-opt %s -p 'fit-memory{budget=66kB}' | filecheck %s
// RUN: not lazyhlo-opt %s -p 'fit-memory{budget=1000}' 2>&1 | filecheck %s --check-prefix=UNMET
// RUN: lazyhlo-opt %s -p 'fit-memory{budget=66kB}' --target tpu | filecheck %s --check-prefix=TPU
// RUN: lazyhlo-opt %s -p 'fit-memory{budget=66kB}' --print-ir-after-all 2>&1 | filecheck %s --check-prefix=DUMPS

// FITS: %first = lazy.exponential %x
// FITS-NOT: lazy.exponential
// FITS-NOT: lazy.call

// Each stage takes its turn from the one before, and the exponential is computed in two of them.
// CHECK: %[[TURN:[0-9]+]], %{{.*}} = lazy.call @planned_stage_0({{.*}}inlineable = "false"
// CHECK-NEXT: lazy.call @planned_stage_1(%[[TURN]],
// CHECK: lazy.func @planned_stage_0
// CHECK-NEXT: lazy.exponential
// CHECK: lazy.func
// CHECK: lazy.exponential
// CHECK-NOT: lazy.exponential

// An accelerator keeps the order of barriers, so the stages need no calls.
// TPU-NOT: lazy.call
// TPU: lazy.optimization_barrier
// TPU-NOT: lazy.call

// DUMPS: After release-stages
// DUMPS: After inline
// DUMPS: After join-branches
// DUMPS: After split-barriers
// DUMPS: After features-last
// DUMPS-NOT: After split-ops
// DUMPS: After fit-memory

// UNMET: does not fit the memory budget of 1.0 kB: the smallest peak reached is 65.5 kB
// UNMET: %first: tensor<64x64xf32>, lazy.exponential at {{.*}}fit-memory.mlir:36
lazy.graph @main(%x: tensor<64x64xf32>) {
  %first = lazy.exponential %x
  %a = lazy.matmul %first, %x
  %b = lazy.matmul %a, %x
  %c = lazy.matmul %b, %x
  %d = lazy.matmul %c, %first
  lazy.return %d
}
