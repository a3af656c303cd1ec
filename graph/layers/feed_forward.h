#pragma once

#include <cstdint>
#include <string>

#include "graph/builder.h"

namespace moe {

struct MoeConfig {
  int64_t experts = 0;
  int64_t top_k = 0;
  int64_t width = 0;  // Of one expert.
  std::string score = "softmax";
  bool renormalise = true;
  double scale = 1;          // Of the routed experts alone.
  int64_t shared_width = 0;  // Of an expert that every token takes; 0 for none.
  bool shared_gate = false;  // Weigh the shared expert by a sigmoid of the token.
  bool biased = false;       // The router's logits, and both products of the routed experts.
  Attributes glu;            // Of the routed experts' swiglu.
  bool choice_bias = false;  // Added to the scores for the choice alone.
  int64_t groups = 1;        // These three are route's.
  int64_t top_groups = 1;
  std::string group_score = "best";
};

// A SwiGLU MLP. Parameters, after `prefix`:
//   w_in   [2 * width, hidden], gate rows and then up rows
//   w_out  [hidden, width]
ValueId Mlp(GraphBuilder& builder, const std::string& prefix, ValueId x, int64_t width);

// A Mixture-of-Experts layer. Parameters, after `prefix`:
//   router       [experts, hidden]
//   w_in         [experts, 2 * width, hidden], gate rows and then up rows
//   w_out        [experts, hidden, width]
//   logit_bias, w_in_bias, w_out_bias  if biased, an element for each row of those three
//   choice_bias  [experts], if it has one
//   shared.*     as Mlp, with a shared expert
//   shared.gate  [1, hidden], with its gate
ValueId Moe(GraphBuilder& builder, const std::string& prefix, ValueId x, const MoeConfig& config);

// That layer alone, with no prefix, from the input `x` to the output `y`.
StatusOr<Graph> BuildMoeLayer(int64_t hidden, const MoeConfig& config);

}  // namespace moe
