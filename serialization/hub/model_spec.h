#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "serialization/checkpoint.h"
#include "serialization/hub/family.h"
#include "serialization/hub/rope.h"
#include "serialization/quantisation.h"

namespace moe::hub {

// All that a config.json says.
struct ModelSpec {
  const Family* family = nullptr;
  DecoderConfig decoder;
  Rope rope;
  std::vector<int64_t> stop_tokens;
  bool stop_tokens_assumed = false;  // They are the family's, since the config names none.
  int64_t padding_token = -1;
  int64_t draft_layers = 0;  // After the model's own, for guessing further tokens. They are unused.
  std::optional<Scheme> quantisation;  // Of its folder's FP8 or MXFP4 tensors.
};

// A setting that is wrong, or that would change the result and is not implemented, is an error that
// names it.
StatusOr<ModelSpec> ReadModelSpec(std::string_view config_json);

// Adds the stop tokens of a generation_config.json.
Status ReadGenerationConfig(std::string_view generation_config_json, ModelSpec& spec);

// The model's graph and metadata, with the tensors that are computed and none that are stored.
StatusOr<Checkpoint> BuildWithoutWeights(const ModelSpec& spec);

}  // namespace moe::hub
