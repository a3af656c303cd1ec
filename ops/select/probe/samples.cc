#include "ops/select/probe/samples.h"

#include "ops/select/probe/options.h"
#include "ops/select/probe/samples/topic.h"

namespace moe::probe {

// The build names them.
Topic MOE_SAMPLE_TOPICS;

std::vector<Case> SamplesOf(std::string_view op, bool tiled) {
  std::vector<Case> all;
  for (Topic* const topic : {MOE_SAMPLE_TOPICS}) {
    for (const auto& [name, make] : topic()) {
      if (name != op) continue;
      // Each has random numbers of its own, so that a new topic changes no other's samples.
      Samples samples(all, tiled);
      make(samples);
    }
  }
  if (all.empty()) return all;
  // Decoding and prompts have kernels of their own, and the samples end with a prompt.
  std::vector<size_t> repeated = {0};
  if (op == "paged_attention") repeated.push_back(all.size() - 1);
  Random random;
  for (const size_t index : repeated) {
    if (std::optional<Case> sample = WithOptions(op, all[index], random)) {
      all.push_back(*std::move(sample));
    }
  }
  return all;
}

}  // namespace moe::probe
