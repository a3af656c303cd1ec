#pragma once

#include "graph/passes/serving.h"

namespace moe {

// Gives a compressed cache to each attention whose keys and values latent_heads makes from a linear
// projection, provided that nothing else reads them. Other attention is left as it is.
Status CacheLatents(Graph& graph, ServingValues& step);

}  // namespace moe
