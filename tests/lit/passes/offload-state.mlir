// RUN: lazyhlo-opt %s --donate all --target tpu -p 'offload-state{parameters=1},alias-buffers' --verify-each | filecheck %s
// RUN: not lazyhlo-opt %s --donate all -p 'offload-state{parameters=2}' 2>&1 | filecheck %s --check-prefix=SMALL
// A budget that the state alone exceeds is met in this way.
// RUN: lazyhlo-opt %s --donate all --target tpu -p 'fit-memory{budget=1MB}' --print-ir-after offload-state 2>&1 | filecheck %s --check-prefix=PLANNED

lazy.graph @main(%v: tensor<65536xf32>, %m: tensor<65536xf32>, %rate: tensor<f32>, %a: tensor<65536xf32>, %b: tensor<65536xf32>) {
  %new_v = lazy.multiply %v, %rate
  %new_m = lazy.add %m, %rate
  %new_a = lazy.subtract %a, %rate
  %new_b = lazy.divide %b, %rate
  %new_rate = lazy.negate %rate
  lazy.return %new_v, %new_m, %new_rate, %new_a, %new_b
}
// CHECK:      %v: tensor<65536xf32> {donatable, alias = 0}
// CHECK-NEXT: %m: tensor<65536xf32> {{.*}}memory = pinned_host
// CHECK:      [[M:%[0-9]+]] = lazy.transfer %m to device {keep = true}
// CHECK-NEXT: %new_m = lazy.add [[M]], %rate
// CHECK-NEXT: [[NEW:%[0-9]+]] = lazy.transfer %new_m to pinned_host {keep = true}
// CHECK:      lazy.return %new_v, [[NEW]], %new_rate

// SMALL: offload-state cannot move parameter 2: it must be donated, updated, on the device and of 4096 bytes or more

// PLANNED: IR Dump After offload-state
// PLANNED: memory = pinned_host
