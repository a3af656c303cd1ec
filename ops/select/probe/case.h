#pragma once

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "ops/base/attributes.h"
#include "ops/base/cat.h"
#include "ops/select/probe/operand.h"

namespace moe::probe {

// The live rows of an op's outputs, and then of the operands that it updates.
using Results = std::vector<Operand>;

// The size of Symbol::kCapacity in a result is the case's tokens and this many more.
inline constexpr int64_t kSpareCapacity = 3;

// One use of an op. Optional operands at the end may be left out.
struct Case {
  std::string name;
  std::vector<Operand> inputs;
  Attributes attributes;

  // From the op's formula. When it is given it stands in for the reference, which is judged too.
  Results expected;
  // Or a property of the results: gives what is wrong with them, or nothing.
  std::function<std::string(const Results&)> check;

  // For each result that has live rows which are not in use, how many are. The rest hold anything.
  std::map<int, int64_t> rows_in_use;
  // No rounding may differ.
  bool exact = false;
  // For results that follow from rounded ones, as a scale does from the largest value.
  double least_tolerance = 0;
  // A row in which a NaN is expected may hold anything.
  bool nan_rows_are_free = false;
  // Takes the reference long, so it runs only on tuned variants and in the usual precisions.
  bool heavy = false;
};

}  // namespace moe::probe
