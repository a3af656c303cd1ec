#include "graph/attribute_pool.h"

#include <algorithm>

namespace moe {

void AttributePool::Share(Node& node) {
  if (node.attributes.empty()) return;
  // Keeps the search short where each node has attributes of its own.
  constexpr size_t kMostOfAnOp = 16;
  std::vector<Attributes>& known = seen_[node.op];
  if (const auto same = std::ranges::find(known, node.attributes); same != known.end()) {
    node.attributes = *same;
  } else if (known.size() < kMostOfAnOp) {
    known.push_back(node.attributes);
  }
}

}  // namespace moe
