#pragma once

// A graph that a caller of the C interface is building.

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "engine/graph.h"
#include "graph/builder.h"

struct moe_graph {
  // Given values, or else a normal distribution.
  struct Start {
    double mean = 0;
    double deviation = 0;
    std::shared_ptr<const std::vector<float>> values;
  };

  uint32_t serial = 0;  // The high half of each moe_value, by which another graph's is told.
  moe::GraphBuilder builder;
  std::map<std::string, moe::ValueId, std::less<>> names;
  std::map<moe::ValueId, Start> starts;
  moe::Status status;
  bool out_of_memory = false;  // A Status with a message would need memory itself.
};
