// RUN: lazyhlo-opt %s -p settle-platform | filecheck %s --check-prefix=CPU
// RUN: lazyhlo-opt %s -p settle-platform --target gpu | filecheck %s --check-prefix=GPU
// RUN: not lazyhlo-opt %s -p settle-platform --target tpu:v5e 2>&1 | filecheck %s --check-prefix=TPU

lazy.graph @main() {
  %index = lazy.call @which()
  lazy.return %index
}
lazy.func @which() {
  %index = lazy.platform_index {platforms = "cuda,cpu", dtype = i32}
  lazy.return %index
}
// CPU: lazy.constant dense<1> : tensor<i32>
// GPU: lazy.constant dense<0> : tensor<i32>
// TPU: settle-platform.mlir:10:{{.*}}the program was exported for cuda and cpu, not for tpu
