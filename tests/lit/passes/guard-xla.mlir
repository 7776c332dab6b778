// RUN: lazyhlo-opt %s -p guard-xla --verify-each | filecheck %s
// The fault is the CPU's, and newer compilers do not have it.
// RUN: lazyhlo-opt %s -p 'guard-xla,guard-xla{platform=cpu jaxlib="0.12.2"}' --target tpu | filecheck %s --check-prefix=SOUND

lazy.graph @main(%x: tensor<300xf32>, %i: tensor<ui8>) {
  %y = lazy.dynamic_slice %x, %i {slice_sizes = [2]}
  lazy.return %y
}
// CHECK:      [[WIDE:%[0-9]+]] = lazy.convert %i {dtype = i32}
// CHECK-NEXT: lazy.dynamic_slice %x, [[WIDE]]

// SOUND: lazy.dynamic_slice %x, %i
