#include "graph/passes/fuse.h"

namespace moe {

void KeepLogSums(Graph&, const FusionFilter&) {}

}  // namespace moe
