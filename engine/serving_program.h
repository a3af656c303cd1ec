#pragma once

#include <cstdint>
#include <vector>

#include "engine/target.h"
#include "graph/passes/serving.h"
#include "serialization/checkpoint.h"

namespace moe {

inline constexpr int64_t kMaxSequences = 4096;

// What a user of a language model needs to know of it.
struct LanguageInfo {
  static StatusOr<LanguageInfo> Of(const Checkpoint& checkpoint);

  int64_t vocabulary = 0;
  int64_t context_length = 0;
  int64_t moe_layers = 0;
  // Of every MoE layer; 0 when there is none or they differ.
  int64_t experts = 0;
  int64_t top_k = 0;
};

// The maxima of a context. 0 takes the default.
struct ContextOptions {
  int64_t max_sequences = 0;  // Default 1.
  int64_t max_length = 0;     // Of one sequence. Default: the model's context length.
  int64_t cache_tokens = 0;   // Of all together. Default: every sequence at its longest.
  int64_t chunk_tokens = 0;   // Of one run of a plan. Default: see moe_context_options.
  int64_t chunk_logits = 0;   // Rows of logits in one run. Default, and at least, max_sequences.
  bool record_routing = false;
  bool replay_routing = false;
  bool count_load = false;
};

// A language model's graph turned into a serving step, with the sizes that it may take. It holds
// no memory of the device.
struct ServingProgram {
  static StatusOr<ServingProgram> Make(const Checkpoint& checkpoint, Graph graph,
                                       const Target& target, const ContextOptions& options);

  // The sizes of the bucket of `tokens` rows. In a decode bucket each row is a sequence.
  Sizes Bucket(int64_t tokens) const;
  StatusOr<Plan> MakePlan(const Target& target, int64_t tokens, bool decode) const;
  int64_t CacheBytes() const;
  // Of one run. Sequences that share pages can list more than there are.
  int64_t MaxTableEntries() const;

  LanguageInfo info;
  ContextOptions options;  // With the defaults filled in.
  int64_t pages = 0;
  Graph graph;
  ServingValues values;
  std::vector<ValueId> recorded;
  std::vector<ValueId> replayed;
  ValueId non_finite_rows = kAbsent;
  std::vector<ValueId> loads;
};

}  // namespace moe
