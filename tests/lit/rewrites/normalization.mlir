// RUN: lazyhlo-opt %s --split-input-file -p 'optimize{only=normalization}' | filecheck %s

// CHECK-LABEL: @expand_batch_norm(
// CHECK: lazy.rsqrt
// CHECK-NOT: lazy.batch_norm
lazy.graph @expand_batch_norm(%x: tensor<3x4x5xf32>, %scale: tensor<4xf32>, %offset: tensor<4xf32>, %g: tensor<3x4x5xf32>) {
  %y, %mean, %variance = lazy.batch_norm_training %x, %scale, %offset {epsilon = 0.5, feature_index = 1}
  %z = lazy.batch_norm_inference %g, %scale, %offset, %mean, %variance {epsilon = 0.5, feature_index = 1}
  %dx, %dscale, %doffset = lazy.batch_norm_grad %x, %scale, %mean, %variance, %g {epsilon = 0.5, feature_index = 1}
  lazy.return %y, %z, %dx, %dscale, %doffset
}
