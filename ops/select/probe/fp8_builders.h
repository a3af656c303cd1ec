#pragma once

// Cases of the FP8 ops, for the samples and the conformance cases alike. Neighbouring blocks have
// scales far apart, so that one in the wrong place shows.

#include <string>

#include "ops/select/probe/builders.h"

namespace moe::probe {

Attributes FormatAttributes(DType format);

// Values whose size changes from row to row and from block to block.
Operand UnevenValues(Random& random, const Dims& dims);
// Scales of about `typical`.
Operand UnevenScales(Random& random, const Dims& dims, float typical);
// They are rounded to `format` as the trial stores them.
Operand RandomCodes(Random& random, const Dims& dims, DType format);

// How a quantiser of grouped rows is used.
struct QuantiserUse {
  DType format = DType::kE4M3;
  bool gathered = false;
  bool per_expert = false;
};

Case QuantiseRowsCase(Random& random, const Routing& routing, int64_t columns, QuantiserUse use);
Case QuantiseColumnsCase(Random& random, const Routing& routing, int64_t columns, QuantiserUse use);
Case ExpertAmaxCase(Random& random, const Routing& routing, int64_t columns, bool gathered);
Case QuantiseWeightsCase(Random& random, const Dims& dims, bool transposed, bool per_expert);
Case RouteQuantiseCase(Random& random, int64_t tokens, int64_t experts, int64_t columns,
                       const RouteOptions& options);
Case ScaledDispatchCase(Random& random, const Routing& routing, int64_t columns, DType format);
Case ScaledScatterRowsCase(Random& random, int64_t tokens, int64_t columns);

Case ScaledGemmCase(Random& random, const Routing& routing, Matrix matrix, DType format);
Case ScaledSwigluCase(Random& random, const Routing& routing, Matrix matrix, bool gathered);
Case ScaledWeightGradCase(Random& random, const Routing& routing, Matrix matrix, DType format);
// `matrix` is w_out's. A sigmoid router gets a bias.
Case ScaledRoutedExpertsCase(Random& random, int64_t tokens, int64_t experts, Matrix matrix,
                             const RouteOptions& options);

}  // namespace moe::probe
