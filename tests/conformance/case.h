#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "ops/base/attributes.h"
#include "ops/base/cat.h"
#include "tests/conformance/operand.h"

namespace moe::conformance {

// The live rows of an op's outputs, and then of the operands that it updates.
using Results = std::vector<Operand>;

// The size of Symbol::kCapacity in a result is the case's tokens and this many more.
inline constexpr int64_t kSpareCapacity = 3;

// One use of an op. Optional operands at the end may be left out.
struct Case {
  std::string name;
  std::vector<Operand> inputs;
  Attributes attributes;

  // Worked out by hand. When it is given it stands in for the reference, which is judged too.
  Results expected;
  // Or a property of the results: gives what is wrong with them, or nothing.
  std::function<std::string(const Results&)> check;

  // For each result that has live rows which are not in use, how many are. The rest hold anything.
  std::map<int, int64_t> rows_in_use;
  // No rounding may differ.
  bool exact = false;
  // A row in which a NaN is expected may hold anything.
  bool nan_rows_are_free = false;
  // Takes the reference long, so it runs only on tuned variants and in the usual precisions.
  bool heavy = false;
};

// What the cases of one op are handed to. They are made one at a time, since some are large.
struct Suite {
  std::function<void(const Case&)> run;
  // Whether to add the cases that are too slow for a small machine.
  bool large = false;
  Random random;
};

using CaseList = std::map<std::string_view, void (*)(Suite&)>;

// The cases of each op, by topic.
CaseList AttentionCases();
CaseList AttentionGradientCases();
CaseList DecoderGradientCases();
CaseList GradientCases();
CaseList ProductCases();
CaseList RankCases();
CaseList RoutingCases();
CaseList RowCases();
CaseList SampleCases();
CaseList TrainingCases();

}  // namespace moe::conformance
