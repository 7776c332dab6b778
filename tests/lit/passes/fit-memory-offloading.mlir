// RUN: lazyhlo-opt %s -p 'fit-memory{budget=66kB}' --target tpu --verify-each | filecheck %s
// RUN: not lazyhlo-opt %s -p 'fit-memory{budget=66kB platform=cpu}' --target tpu 2>&1 | filecheck %s --check-prefix=CPU

// A kernel runs exactly once, so its result waits on the host. On the CPU that would free nothing.
lazy.graph @main(%x: tensor<64x64xf32>) {
  %first = lazy.kernel @mine(%x) -> tensor<64x64xf32>
  %a = lazy.matmul %first, %x
  %b = lazy.matmul %a, %x
  %c = lazy.matmul %b, %x
  %d = lazy.matmul %c, %first
  lazy.return %d
}
// CHECK:     lazy.kernel
// CHECK:     to pinned_host {keep = true}
// CHECK:     %b = lazy.{{matmul|dot_general}}
// CHECK:     to device {keep = true}
// CHECK-NOT: lazy.kernel
// CHECK:     %d = lazy.{{matmul|dot_general}}

// CPU: does not fit the memory budget
