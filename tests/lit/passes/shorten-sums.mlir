// RUN: lazyhlo-opt %s -p shorten-sums | filecheck %s

lazy.graph @main(%few: tensor<32x32768xf32>, %many: tensor<4096x32768xf32>, %y: tensor<32768x128xf32>) {
  // CHECK:      %[[PARTS:.*]] = lazy.dot_general {{.*}} -> tensor<8x32x128xf32>
  // CHECK:      lazy.reduce %[[PARTS]], {{.*}} -> tensor<32x128xf32>
  %a = lazy.dot_general %few, %y {lhs_contracting_dimensions = [1], rhs_contracting_dimensions = [0]}
  // A copy of this left operand would be larger than the library's.
  // CHECK:      lazy.dot_general %many, %y
  %b = lazy.dot_general %many, %y {lhs_contracting_dimensions = [1], rhs_contracting_dimensions = [0]}
  lazy.return %a, %b
}
