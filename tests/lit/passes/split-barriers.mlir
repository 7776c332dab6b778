// RUN: lazyhlo-opt %s -p split-barriers --verify-each | filecheck %s

lazy.graph @main(%a: tensor<4xf32>, %b: tensor<2xf32>) {
  %c, %d = lazy.optimization_barrier %a, %b
  %token = lazy.after_all
  %later, %e = lazy.optimization_barrier %token, %c
  lazy.return %e, %d
}
// CHECK:      [[A:%[0-9]+]] = lazy.optimization_barrier %a ->
// CHECK-NEXT: [[B:%[0-9]+]] = lazy.optimization_barrier %b ->
// A barrier on a token orders effects, and stays whole.
// CHECK:      %later, %e = lazy.optimization_barrier %token, [[A]]
// CHECK-NEXT: lazy.return %e, [[B]]
