#pragma once

#include <unordered_map>
#include <vector>

#include "graph/graph.h"

namespace moe {

// Makes the equal attributes of nodes one, so that they stay in the cache however many layers there
// are.
class AttributePool {
 public:
  void Share(Node& node);

 private:
  std::unordered_map<const OpDef*, std::vector<Attributes>> seen_;
};

}  // namespace moe
