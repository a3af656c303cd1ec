#pragma once

// The ops of latent attention. A logical graph expands keys and values with latent_heads. Serving
// instead moves the up projection to the queries and the results, and caches only its input.

#include "ops/defs/latent/layout.h"
#include "ops/defs/op_def.h"

namespace moe {

// Of an op with the attributes `key_size` and `value_size`, whose up projection has `rows`, and
// whose queries or whole keys have `columns` if it has any.
LatentShape LatentShapeOf(const Attributes& attributes, int64_t rows, int64_t columns = 0);

namespace defs {

OpDef AbsorbQueries();
OpDef ExpandValues();
OpDef LatentCacheWrite();
OpDef LatentHeads();
OpDef LatentHeadsGrad();
OpDef PagedLatentAttention();

// The heads in `rows` of an up projection.
StatusOr<int64_t> LatentHeadsIn(const Attributes& attributes, int64_t rows);

}  // namespace defs
}  // namespace moe
