#pragma once

namespace moe {

// The operand `settings` of adamw and sgd. It lies on the device, so one plan serves every step.
struct UpdateSettings {
  float rate;
  float weight_decay;
  float max_norm;           // Of the gradients; 0 leaves them unclipped.
  float momentum;           // Of sgd.
  float first_share;        // 1 - beta1, which would lose digits if a kernel subtracted.
  float second_share;       // 1 - beta2
  float first_correction;   // 1 - beta1^t
  float second_correction;  // sqrt(1 - beta2^t)
  float epsilon;
};
inline constexpr int kUpdateSettingCount = sizeof(UpdateSettings) / sizeof(float);

}  // namespace moe
