#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "engine/serving_program.h"
#include "engine/target.h"
#include "engine/train/layout.h"
#include "engine/train/optimiser.h"
#include "graph/passes/fp8_training.h"
#include "graph/passes/router_losses.h"

namespace moe {

struct TrainingOptions {
  int64_t max_tokens = 2048;  // Of one forward pass on one rank.
  OptimiserConfig optimiser;
  std::vector<std::string> frozen;  // Names, in which * stands for any characters.
  bool own_loss = false;
  bool recompute = false;
  bool input_gradients = false;
  bool record_routing = false;
  bool replay_routing = false;
  Fp8Recipe fp8 = Fp8Recipe::kNone;
  int64_t amax_history = 16;  // The updates that the delayed recipe remembers.
};

inline constexpr char kLearningIds[] = "train:learning_ids";

// A model's graph turned into those of training. It holds no memory of the device. A name means the
// same memory in all of them.
struct TrainingProgram {
  static StatusOr<TrainingProgram> Make(const Checkpoint& checkpoint, const Target& target,
                                        const TrainingOptions& options);

  // Of forward and backward. With `add`, gradients go on top of those gathered before.
  StatusOr<Graph> StepGraph(bool add) const;

  std::optional<LanguageInfo> language;
  bool has_loss = false;  // The cross entropy of a language model.
  Sizes bucket;
  int ranks = 1;
  Graph interface;  // What the caller feeds and reads: the logical graph, with its routing.
  RouterLosses routers;
  // As in PyTorch, looking up this token teaches its embedding nothing. It is -1, or else the
  // table's gradient follows the input kLearningIds, which has -1 in its place.
  int64_t padding_token = -1;
  Graph evaluation;
  Graph differentiated;
  ParameterLayout layout;
};

}  // namespace moe
