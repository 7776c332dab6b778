// RUN: lazyhlo-opt %s --split-input-file -p join-branches --verify-each | filecheck %s

// What stands between the two is copied into each branch, and the residual no longer leaves it.
lazy.graph @main(%p: tensor<i1>, %x: tensor<4xf32>) {
  %residual = lazy.if %p then() {
    %a = lazy.sine %x
    lazy.return %a
  } else() {
    %b = lazy.cosine %x
    lazy.return %b
  }
  %between = lazy.negate %residual
  %y = lazy.if %p then() {
    %c = lazy.add %between, %residual
    lazy.return %c
  } else() {
    %d = lazy.multiply %between, %residual
    lazy.return %d
  }
  lazy.return %y
}
// CHECK:      lazy.graph
// CHECK-NEXT: %{{[a-z0-9]+}} = lazy.if %p
// CHECK-NEXT:   lazy.sine
// CHECK-NEXT:   lazy.negate
// CHECK-NEXT:   lazy.add
// CHECK:        lazy.cosine
// CHECK-NEXT:   lazy.negate
// CHECK-NEXT:   lazy.multiply
// CHECK-NOT:  lazy.if

// -----

// Conditionals on different values may take different branches.
lazy.graph @main(%p: tensor<i1>, %q: tensor<i1>, %x: tensor<4xf32>, %z: tensor<4xf32>) {
  %first = lazy.if %p then() {
    lazy.return %x
  } else() {
    lazy.return %z
  }
  %second = lazy.if %q then() {
    lazy.return %first
  } else() {
    lazy.return %z
  }
  lazy.return %second
}
// CHECK: lazy.graph
// CHECK: %first = lazy.if %p
// CHECK: %second = lazy.if %q
