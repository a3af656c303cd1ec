#pragma once

#include <cstdint>
#include <vector>

#include "serialization/hub/config.h"

namespace moe::hub {

struct Rope {
  std::vector<float> frequencies;  // Radians a position, for each pair of columns of a head.
  double scale = 1;                // Of the rotated q and k.
  int64_t context_length = 0;
};

// The unscaled frequencies of a head.
std::vector<float> RopeFrequencies(double theta, int64_t head_size);

// Reads rope_parameters, or the rope_theta and rope_scaling of transformers 4. `context_length` is
// the model's max_position_embeddings, which YaRN may stretch.
Rope ReadRope(const Config& config, double default_theta, int64_t head_size,
              int64_t context_length);

// The columns of a head that partial_rotary_factor lets turn.
int64_t ReadRotatedColumns(const Config& config, double default_factor, int64_t head_size);
// For a family that has no such setting.
void RefusePartialRotation(const Config& config);

// What DeepSeek multiplies its softmax's scale by, where the rotation is stretched.
double ReadSoftmaxGrowth(const Config& config);

}  // namespace moe::hub
