#pragma once

// The ops that a rank of a tensor team needs beside its collectives.

#include "ops/defs/op_def.h"

namespace moe::defs {

// Within a collective.
OpDef BiasedSum();
OpDef JoinBlocks();
OpDef SplitBlocks();

// For a shard of the vocabulary.
OpDef JoinLosses();
OpDef OwnIds();

// A norm over the columns of all ranks.
OpDef RowSquares();
OpDef RowSquaresGrad();
OpDef ShardNorm();
OpDef ShardNormGrad();

}  // namespace moe::defs
