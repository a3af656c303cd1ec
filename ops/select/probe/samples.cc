#include "ops/select/probe/samples.h"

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
  return all;
}

}  // namespace moe::probe
