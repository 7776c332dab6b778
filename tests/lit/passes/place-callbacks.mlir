// RUN: lazyhlo-opt %s -p place-callbacks --verify-each | filecheck %s

lazy.mesh @mesh {mesh = <["data"=2]>}
// CHECK: lazy.mesh @mesh_1 {mesh = <[], device_ids=[0]>}
lazy.graph @main(%x: tensor<4xf32> {sharding = <@mesh, [{"data"}]>}) {
  // CHECK: [[WHOLE:%.*]] = lazy.sharding_constraint %x {sharding = <@mesh, [{}]>}
  // CHECK-NEXT: %k = lazy.kernel @median([[WHOLE]]) {{.*}}sharding_per_value<[<@mesh_1, []>]>
  // CHECK-NEXT: [[SPREAD:%.*]] = lazy.sharding_constraint %k {sharding = <@mesh, []>}
  %k = lazy.kernel @median(%x) -> tensor<f32>

  // Any other custom call is left to the partitioner.
  // CHECK-NEXT: %c = lazy.custom_call
  // CHECK-NOT: sharding
  %c = lazy.custom_call @mine(%x) -> tensor<4xf32>

  // CHECK: lazy.return [[SPREAD]], %c
  lazy.return %k, %c
}
