#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string_view>

#include "ops/defs/packed/packing.h"
#include "serialization/checkpoint.h"

namespace moe {

// A way to store matrices as codes, with a scale for each block: element = code * scale. Blocks at
// the right and lower edge of a matrix may be short.
struct Scheme {
  std::string_view name;  // In files, and to the user.
  DType codes;
  int64_t block_rows;
  int64_t block_columns;
  // Without one the codes are E4M3. With one they are bytes of it, and no block is short.
  std::optional<Packing> packing;

  // What a .moe file with such a tensor must name.
  std::string_view feature() const;

  // For a tensor of two axes or more, of which the last two are a matrix's.
  Dims BlockShape(const Dims& dims) const;
  Dims CodeDims(const Dims& dims) const;
  Dims ScaleDims(const Dims& dims) const;
};

// Null when there is none of that name.
const Scheme* FindScheme(std::string_view name);
// Or an error that lists them.
StatusOr<const Scheme*> SchemeNamed(std::string_view name);

struct Quantised {
  Scheme scheme;
  Dims dims;
  StoredTensor codes;
  StoredTensor scales;  // Row-major, in the packing's type, or else in f32, bf16 or f16.
};

// A tensor that holds `quantised`, and whose pieces widen it on demand.
StoredTensor TensorOf(Quantised quantised);

// Gives the routed experts' weights the scheme of that name. They are encoded when they are read, a
// row of blocks at a time. Only their recorded hashes are checked here, which `progress` follows.
// An optimiser's state is dropped, since it belongs to other weights.
StatusOr<Checkpoint> QuantiseExperts(Checkpoint checkpoint, std::string_view name,
                                     const Progress& progress = {});

// With only the widened elements of each quantised tensor.
Checkpoint Widened(Checkpoint checkpoint);
// Checks the recorded hashes of codes and scales, which reading the widened elements does not.
Status VerifyQuantised(const Checkpoint& checkpoint);

}  // namespace moe
