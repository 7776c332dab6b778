// RUN: lazyhlo-opt %s -p release-stages,inline | filecheck %s

// A call that the program itself keeps apart is no stage.
lazy.graph @main(%x: tensor<4xf32>) {
  %a = lazy.call @planned_stage_0(%x) {mhlo.frontend_attributes = {inlineable = "false"}}
  %b = lazy.call @mine(%a) {mhlo.frontend_attributes = {inlineable = "false"}}
  lazy.return %b
}
lazy.func @planned_stage_0(%v: tensor<4xf32>) {
  %w = lazy.sine %v
  lazy.return %w
}
lazy.func @mine(%v: tensor<4xf32>) {
  lazy.return %v
}
// CHECK:      lazy.graph
// CHECK-NEXT: %w = lazy.sine %x
// CHECK-NEXT: lazy.call @mine(%w) {{.*}}inlineable = "false"
